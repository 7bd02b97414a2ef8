# OpenVINO on the CPU, and the CUDA provider over stand-ins for NVIDIA's libraries.
ours=$(wheel)
report=$work/accelerators/report.txt

echo "-- Their wheels for an older Python are used, in a frozen program too"
add_to accelerators/cuda "$ours"
first_run accelerators/cuda 3.15 >"$report"
grep "belongs to the installed onnxruntime-gpu" "$report"
add_to accelerators/openvino "$ours"
first_run accelerators/openvino 3.14 >"$report"
grep "belongs to the installed onnxruntime-openvino" "$report"
frozen_app accelerators/openvino >"$report"
grep OpenVINO "$report"

library=site-packages/onnxruntime/capi/libonnxruntime.so
export ORT_CFFI_TEST_OPENVINO_LIBRARY=$work/accelerators/openvino/lib/python3.14/$library.1.24.1
export ORT_CFFI_TEST_CUDA_LIBRARY=$work/accelerators/cuda/lib/python3.15/$library.1.32.0
.venv/bin/pytest -q -n 2 tests/hardware/test_{openvino,cuda,captured_graphs}.py
