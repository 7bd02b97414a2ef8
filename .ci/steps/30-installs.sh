# Each way of installing on Python 3.15, with pip and with uv. The step `newest` has pip's `-e .`.
ours=$(wheel)
sdist=$(compgen -G "$work/dist/*.tar.gz")
rm -rf "$work/installs"
mkdir "$work/installs"
cd "$work/installs"
export CFLAGS=-O0 # These builds run one small model each.

# with_pip NAME ARGUMENT... and with_uv NAME ARGUMENT...: install in a new environment, and run it.
with_pip() {
  new_venv "installs/$1" "$python315" pip
  "$1/bin/pip" install "${@:2}"
  uses_own_runtime "$1"
}
with_uv() {
  new_venv "installs/$1" "$python315" "${@:2}"
  uses_own_runtime "$1"
}
uses_own_runtime() {
  first_run "installs/$1" 3.15 >"$1.txt"
  grep -q "It comes with ort_cffi" "$1.txt"
  if compgen -G "$1/lib/*/site-packages/onnxruntime*"; then return 1; fi
  echo "-- $1 runs"
}

echo "-- The wheel, built from the sdist, has the runtime and its terms. The sdist has no binary."
"$python315" -m zipfile -l "$ours" >wheel.txt
for file in libonnxruntime.so LICENSE ThirdPartyNotices.txt; do grep "bundled/$file" wheel.txt; done
tar -tf "$sdist" >sdist.txt
if grep -E 'bundled|\.so' sdist.txt; then exit 1; fi

# A build uses one core, so uv's go on beside pip's.
(
  with_uv uv-wheel "$ours"
  with_uv uv-sdist "$sdist"
  with_uv uv-git "ort-cffi @ git+file://$root"
  git clone --quiet "$root" clone
  with_uv uv-editable -e clone

  echo "-- Frozen, on 3.14. PyInstaller needs a Python with a shared library, which not all have."
  new_venv installs/frozen "$python314" "$ours"
  frozen_app installs/frozen

  echo "-- Too old an accelerated runtime is passed over, with a warning"
  add_to installs/uv-wheel pip
  add_foreign installs/uv-wheel 3.13 onnxruntime-openvino==1.23.0
  report=$(first_run installs/uv-wheel 3.15 2>&1)
  grep "RuntimeWarning.*onnxruntime-openvino 1.23.0" <<<"$report"
  grep "It comes with ort_cffi" <<<"$report"
) &
beside=$!

with_pip pip-wheel "$ours"
with_pip pip-git "git+file://$root"

echo "-- With no index, the build says what to do, and that works"
mapfile -t needs < <("$python315" -c 'import sys, tomllib
project = tomllib.load(sys.stdin.buffer)
print(*project["build-system"]["requires"], *project["project"]["dependencies"], sep="\n")' \
  <"$root/pyproject.toml")
pip-wheel/bin/pip download --dest wheels "${needs[@]}"
pip-wheel/bin/pip download --dest runtime --python-version 3.14 --only-binary :all: --no-deps \
  onnxruntime==1.24.4
export PIP_NO_INDEX=1 PIP_FIND_LINKS=$PWD/wheels
if PIP_QUIET=0 pip-wheel/bin/pip wheel --no-deps "$sdist" &>failure.txt; then exit 1; fi
grep ORT_CFFI_RUNTIME_WHEEL failure.txt
ORT_CFFI_RUNTIME_WHEEL=$(compgen -G "$PWD/runtime/*.whl") with_pip pip-sdist "$sdist"
grep -F libonnxruntime.so.1.24.4 pip-sdist.txt
wait "$beside"
