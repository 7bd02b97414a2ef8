"""A user's program, which is given to mypy and never run."""

import numpy as np

import ort_cffi as ort
from ort_cffi import capi

good: ort.Tensor[np.float32] = ort.Tensor(np.zeros(2, np.float32)).softmax()
made = ort.Tensor.empty([2], np.int64)
bad: ort.Tensor[np.float32] = made  # Refused.
ort.Session("m", thread=1)  # Refused.

session = ort.Session("m")
session.run({"x": np.zeros(2)})["y"].sum()
session.run([[1, 2]], "y")
session.run(42)  # Refused.

options = capi.ffi.new("OrtRunOptions **")
capi.check(capi.lib.CreateRunOptions(options))
capi.api.ReleaseRunOptions(options[0])
capi.api.ReleaseSession(options[0])  # Refused.
capi.lib.NoSuchFunction()  # Refused.
