# The README's two commands on Python 3.15, in a fresh clone, where the official package is absent.
rm -rf "$work/newest"
git clone --quiet "$root" "$work/newest"
cd "$work/newest"
readme_command "$python315" first_run
first_run newest/.venv 3.15 | tee "$work/newest.txt"
grep -q "It comes with ort_cffi" "$work/newest.txt"
[[ -z $(git status --porcelain) ]]

# uv only saves pip the time. Without the other extras, the tests must still pass or skip.
add_to newest/.venv -r pyproject.toml --extra test 'tokenizers>=1'
use_fixtures
readme_command "$python315" pytest
