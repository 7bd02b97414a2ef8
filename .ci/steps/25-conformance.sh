# ONNX's operator cases, through both packages.
.venv/bin/python tools/conformance.py
