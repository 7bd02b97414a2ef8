# The sdist on free-threaded Python 3.14, with the tests of all that threads share.
wheel >/dev/null
add_to free-threaded "$work"/dist/*.tar.gz
first_run free-threaded 3.14
"$work/free-threaded/bin/python" -I -c 'import sys, ort_cffi; assert not sys._is_gil_enabled()'
use_fixtures
# Alone, so that its threads have both cores to collide on.
run_tests free-threaded -n 0 "$root/tests/running/test_threads.py"
mapfile -t with_polars < <(grep -rl --include='test_*.py' '^import polars' "$root/tests")
# The variable keeps another package's extension from turning the GIL back on.
PYTHON_GIL=0 run_tests free-threaded \
  "$root"/tests/{authoring,binding,hardware,loading,native,running,serving,streams,values} \
  "${with_polars[@]/#/--ignore=}" --ignore="$root/tests/running/test_threads.py"
