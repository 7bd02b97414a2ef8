"""`ort-inspect`: describe ONNX models, and try them out."""

from ort_cffi.cli.command import main as main
