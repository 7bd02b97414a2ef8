# Generated files are up to date.
.venv/bin/python tools/trim_header.py --check "$(find "$work/header" -name onnxruntime_c_api.h -print -quit)"
.venv/bin/python tools/api_coverage.py --check
