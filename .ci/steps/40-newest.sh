# The same wheel on the newest Python.
ours=$(wheel)
new_venv newest "$work/newest-python/bin/python" "${ours}[test]" onnxruntime-ep-webgpu
first_run newest
use_fixtures
run_tests newest "$root/tests"
