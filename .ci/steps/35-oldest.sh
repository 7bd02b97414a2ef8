# The wheel that 3.15 built, on Python 3.14 with the oldest runtime and the oldest protobuf.
ours=$(wheel)
protobuf=$(grep -oP '"protobuf>=\K[\d.]+' pyproject.toml)
new_venv oldest "$python314" "${ours}[test]" onnxruntime==1.24.4 onnxruntime-ep-webgpu
first_run oldest 3.14 | tee "$work/oldest.txt"
grep -q "belongs to the installed onnxruntime 1.24.4" "$work/oldest.txt"
use_fixtures
run_tests oldest "$root/tests"

# The newest `onnx` needs a later protobuf, so this also brings an older one.
add_to oldest "protobuf==$protobuf" onnx
first_run oldest 3.14
run_tests oldest "$root"/tests/{model,authoring,loading/rewrites}
