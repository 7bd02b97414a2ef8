# Real exports of real models, and the packages that are built on PyTorch.
ours=$(wheel)
# optimum-onnx 0.1 needs transformers 4, which holds sentence-transformers at 5.
add_to torch "${ours}[torch]" hypothesis onnxruntime pytest

# The clients spend most of their time importing, on one core, so both folders run at once.
(
  cd "$work"
  ORT_CFFI_TORCH_REQUIRED=1 torch/bin/pytest -q -p no:cacheprovider "$root/tests/with_torch"
) >"$work/torch-tests.log" 2>&1 &
clients=$!
failed=0
ORT_CFFI_TESTS_REQUIRED=1 ORT_CFFI_EXPORTS_REQUIRED=1 .venv/bin/pytest -q tests/exported || failed=1
wait "$clients" || failed=1
cat "$work/torch-tests.log"
((failed == 0))
