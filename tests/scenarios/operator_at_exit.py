"""Runs a Python operator from an exit handler that comes after those of the package."""

import atexit

atexit.register(lambda: print(session([2])[0]))

import ort_cffi as ort  # noqa: E402

import models  # noqa: E402

double = ort.operator(domain="test", name="Op", inputs=["f"], outputs=["f"])(lambda x: 2 * x)
model = models.build("(float[N] x) => (float[N] y) { y = test.Op(x) }")
session = ort.Session(model, operators=[double])
