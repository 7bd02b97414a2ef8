"""A user's program, which is given to mypy and never run."""

import numpy as np

import ort_cffi as ort

good: ort.Tensor[np.float32] = ort.Tensor(np.zeros(2, np.float32)).softmax()
made = ort.Tensor.empty([2], np.int64)
bad: ort.Tensor[np.float32] = made  # Refused.
ort.Session("m", thread=1)  # Refused.
