# Lint, formatting and types.
.venv/bin/ruff check .
.venv/bin/ruff format --check .
.venv/bin/mypy
