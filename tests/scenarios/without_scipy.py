"""Sparse values work where scipy cannot be imported."""

import sys

import ort_cffi as ort

from support import f32

sys.modules["scipy"] = sys.modules["scipy.sparse"] = None
back = ort.Value(ort.Coo(f32(2, 1), [[1, 0], [0, 2]], (2, 3))).to_python()
assert (back.data.tolist(), back.coords.tolist(), back.shape) == ([1, 2], [[0, 1], [2, 0]], (2, 3))
