# Wine, a compiler for Windows, and Python for Windows with what the tests need.
apt_install wine wine64 gcc-mingw-w64-x86-64-win32
rm -rf "$work/windows"
conda_env windows/python --platform win-64 python=3.14
uv pip install --python "$python314" --python-platform windows --only-binary :all: \
  --target "$work/windows/python/Lib/site-packages" \
  -r pyproject.toml flatbuffers hypothesis onnx onnxruntime pandas pytest pytest-xdist scipy
