# The README's commands, on the newest runtime, with nothing allowed to be missing.
readme_command() { grep -m1 "^python3 -m venv .*$1" README.md; }

use_fixtures
for word in first_run pytest; do
  command=$(readme_command "$word")
  ORT_CFFI_TESTS_REQUIRED=1 bash -c "$command"
done
