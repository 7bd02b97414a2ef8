# Wine, a compiler for Windows, and Python for Windows with what the tests need.
apt_install wine wine64 gcc-mingw-w64-x86-64-win32
rm -rf "$work/windows"
conda_env windows/python --platform win-64 python=3.13
# pip reads requirements as for Linux, so the last two, which only Windows needs, are named here.
python3 -m pip install --no-compile --only-binary :all: --platform win_amd64 --python-version 3.13 \
  --target "$work/windows/python/Lib/site-packages" \
  cffi ml_dtypes numpy tqdm hypothesis onnx onnxruntime pandas pytest pytest-xdist scipy colorama tzdata
