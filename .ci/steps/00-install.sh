# The checkout, with every extra that the checks need.
python3 -m venv .venv
.venv/bin/pip install -e '.[test,integration,benchmark,docs,lint]' build
