# The wheel, on the oldest runtime and the oldest numpy.
ours=$(wheel)
# A later pyarrow refuses this numpy, but does not tell pip so.
new_venv oldest python3 "${ours}[test]" onnxruntime==1.24.4 'numpy==1.26.*' 'pyarrow<23' \
  onnxruntime-ep-webgpu onnxruntime-extensions
first_run oldest
use_fixtures
run_tests oldest "$root/tests"
