# The checkout on Python 3.14, with every extra that the checks need.
uv venv --clear --python "$python314" .venv
uv pip install --python .venv/bin/python -e '.[test,integration,benchmark,docs,lint]'
