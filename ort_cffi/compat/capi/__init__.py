"""The official package's inner modules, which programs import its exceptions and classes from."""

from ort_cffi.compat.capi import (
    _pybind_state as _pybind_state,
    onnxruntime_inference_collection as onnxruntime_inference_collection,
    onnxruntime_pybind11_state as onnxruntime_pybind11_state,
)
