# The README's test command, on the newest runtime, with nothing allowed to be missing.
use_fixtures
command=$(readme_command pytest)
ORT_CFFI_TESTS_REQUIRED=1 bash -c "$command"
