# The packages that are built on PyTorch, and the example that generates text.
ours=$(wheel)
"$work/torch/bin/pip" install "${ours}[torch]" hypothesis onnxruntime pytest
cd "$work"
ORT_CFFI_TORCH_REQUIRED=1 torch/bin/pytest -q -p no:cacheprovider "$root/tests/with_torch"
