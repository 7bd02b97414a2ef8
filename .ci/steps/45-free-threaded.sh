# The sdist, on free-threaded Python.
wheel >/dev/null
sdist=$(compgen -G "$work/dist/*.tar.gz")
new_venv free-threaded "$work/free-threaded-python/bin/python" "${sdist}[test]" onnxruntime-ep-webgpu
first_run free-threaded
use_fixtures
# Alone, so that its threads have both cores to collide on.
run_tests free-threaded -n 0 "$root/tests/running/test_threads.py"
# Another package's extension must not turn the GIL back on.
PYTHON_GIL=0 run_tests free-threaded "$root/tests" --ignore "$root/tests/running/test_threads.py"
