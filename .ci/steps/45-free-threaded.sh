# The sdist, on free-threaded Python.
wheel >/dev/null
"$work/free-threaded/bin/pip" install "$work"/dist/*.tar.gz
first_run free-threaded
use_fixtures
# Alone, so that its threads have both cores to collide on.
run_tests free-threaded -n 0 "$root/tests/running/test_threads.py"
mapfile -t with_polars < <(grep -rl --include='test_*.py' '^import polars' "$root/tests")
# The variable keeps another package's extension from turning the GIL back on.
PYTHON_GIL=0 run_tests free-threaded "$root/tests" "${with_polars[@]/#/--ignore=}" \
  --ignore="$root/tests/running/test_threads.py"
