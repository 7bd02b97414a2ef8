# What the tests need: a software Vulkan driver, OpenCV's libraries, and too old a runtime.
conda_env vulkan mesa-lavapipe libvulkan-loader
mkdir -p "$work/loader"
ln -sf "$work/vulkan/lib/libvulkan.so.1" "$work/loader/"
apt_install libgl1 libglib2.0-0
uv pip install --python "$python314" --python-version 3.13 --no-deps --target "$work/too-old" \
  onnxruntime==1.23.2
