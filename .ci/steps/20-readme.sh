# The README's test command on Python 3.14 and the newest runtime, with nothing allowed to be missing.
use_fixtures
ORT_CFFI_TESTS_REQUIRED=1 readme_command "$python314" pytest
.venv/bin/python --version | grep -F "Python 3.14."
