# Two more builds of the runtime, each in a folder of its own, since they share a package name.
install_runtime() {
  python3 -m pip install --upgrade --no-deps --no-compile --target "$work/accelerators/$1" "$2"
}
install_runtime openvino onnxruntime-openvino==1.24.1
install_runtime cuda onnxruntime-gpu==1.32.0

# OpenVINO reads a compiled model with a library that its wheel leaves out.
conda_env accelerators/frontend --no-deps libopenvino-ir-frontend=2025.4.1 pugixml=1.15
cp --dereference "$work"/accelerators/frontend/lib/{libopenvino_ir_frontend.so.2541,libpugixml.so.1} \
  "$work/accelerators/openvino/onnxruntime/capi"
