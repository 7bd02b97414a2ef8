"""Prints what six more sessions of a model cost, in units of 32 MB, and their answers."""

import sys

import numpy as np

import ort_cffi as ort

from support import resident_bytes

path, kind = sys.argv[1:]
shared = ort.SharedWeights(path) if kind == "shared" else None
sessions = [ort.Session(path, weights=shared)]
before = resident_bytes()
sessions += [ort.Session(path, weights=shared) for _ in range(6)]
del shared
x = np.ones((1, 2048), "f")
print((resident_bytes() - before) / 2**25, {session(x)[0].sum().item() for session in sessions})
