# The same wheel on the newest Python. The next step runs the whole suite on that version.
ours=$(wheel)
new_venv newest "$work/newest-python/bin/python" "${ours}[test]"
first_run newest
run_tests newest "$root"/tests/{values,authoring,running/test_run.py,running/test_interrupts.py} \
  "$root"/tests/native/test_{exit,fork,handle}.py
