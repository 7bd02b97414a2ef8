"""Prints the modules that a plain load and a run have imported from files."""

import sys

import numpy as np

import ort_cffi as ort

ort.Session(sys.argv[1]).run({"x0": np.ones((1, 16), np.float32)})
print(*(name for name, module in sys.modules.items() if getattr(module, "__file__", None)))
