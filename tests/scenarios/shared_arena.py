"""Prints the working memory that four sessions keep, in units of what one run needs."""

import sys

import ort_cffi as ort

import models
from support import resident_bytes

model = models.build(
    "(int64[1] n) => (float y) { a = ConstantOfShape(n)  y = ReduceSum<keepdims=0>(a) }"
)
arena = "shared" if sys.argv[1] == "shared" else True
sessions = [ort.Session(model, arena=arena) for _ in range(4)]
before = resident_bytes()
assert all(session([2**23])[0] == 0 for session in sessions)
print((resident_bytes() - before) / 2**25)
