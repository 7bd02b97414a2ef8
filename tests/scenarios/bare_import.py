"""Importing opens no library, and the first call imports nothing heavy."""

import sys

import ort_cffi as ort
from ort_cffi.native import lib

assert not lib.main_table
assert ort.runtime_version().startswith("1.")
heavy = {"onnxruntime", "ml_dtypes", "logging", "asyncio", "importlib.metadata", "google.protobuf"}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
assert set(ort.__all__) <= set(dir(ort))
