"""The official package's second name for `onnxruntime_pybind11_state`."""

from functools import partial

from ort_cffi.compat.capi import onnxruntime_pybind11_state

__getattr__ = partial(getattr, onnxruntime_pybind11_state)
