# OpenVINO on the CPU, and the CUDA provider over stand-ins for NVIDIA's libraries.
export ORT_CFFI_TEST_OPENVINO_LIBRARY=$work/accelerators/openvino/onnxruntime/capi/libonnxruntime.so.1.24.1
export ORT_CFFI_TEST_CUDA_LIBRARY=$work/accelerators/cuda/onnxruntime/capi/libonnxruntime.so.1.32.0
.venv/bin/pytest -q -n 2 tests/hardware/test_{openvino,cuda,captured_graphs}.py
