# Two more builds of the runtime, each in an environment of its own, since they share a folder.
new_venv accelerators/openvino "$python314" pip
add_foreign accelerators/openvino 3.13 onnxruntime-openvino==1.24.1
new_venv accelerators/cuda "$python315" pip
add_foreign accelerators/cuda 3.14 onnxruntime-gpu==1.32.0

# OpenVINO reads a compiled model with a library that its wheel leaves out.
conda_env accelerators/frontend --no-deps libopenvino-ir-frontend=2025.4.1 pugixml=1.15
cp --dereference "$work"/accelerators/frontend/lib/{libopenvino_ir_frontend.so.2541,libpugixml.so.1} \
  "$work/accelerators/openvino/lib/python3.14/site-packages/onnxruntime/capi"
