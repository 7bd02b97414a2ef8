"""A forked child exits normally while its parent is profiling."""

import os
import sys

import numpy as np

import ort_cffi as ort

import models

session = ort.Session(models.relus(1), profile=True)
session(np.ones((1, 16), "f"))
if not (child := os.fork()):
    sys.exit()
os.waitpid(child, 0)
print([cost.operator for cost in session.end_profiling().summary()])
