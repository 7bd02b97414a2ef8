conda_env free-threaded-python python-freethreading=3.14
# polars and gevent have no wheels for this Python.
new_venv free-threaded "$work/free-threaded-python/bin/python" --only-binary :all: \
  -r pyproject.toml --extra test --excludes <(printf '%s\n' polars gevent) onnxruntime-ep-webgpu
