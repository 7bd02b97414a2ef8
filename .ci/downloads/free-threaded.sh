conda_env free-threaded-python python-freethreading=3.14
# The `test` extra, less polars and gevent, which have no wheels for this Python.
extra=$(python3 -c 'import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]["test"], sep="\n")')
mapfile -t packages < <(grep -vE '^(polars|gevent)' <<<"$extra")
new_venv free-threaded "$work/free-threaded-python/bin/python" --only-binary :all: \
  "${packages[@]}" onnxruntime-ep-webgpu
