"""Sessions that matter only for the inputs that they declare."""

import functools

import ort_cffi as ort

import models


@functools.cache
def taking(inputs):
    """`inputs` is like "float[N,1] a, string[N] b". They are also the outputs."""
    return ort.Session(models.build(f"({inputs}) => ({inputs}) {{}}"))
