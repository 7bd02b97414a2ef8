"""Importing opens no library, and the first call imports nothing heavy."""

import sys

import ort_cffi as ort
from ort_cffi.native import lib

assert not lib.main_table
assert ort.runtime_version().startswith("1.")
imported = {"onnxruntime", "ml_dtypes", "logging", "asyncio", "importlib.metadata"} & set(
    sys.modules
)
assert not imported, imported
