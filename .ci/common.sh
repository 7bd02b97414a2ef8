# What every step can use.
root=$PWD
work=$root/.ci/work
export ORT_DISABLE_TELEMETRY=1 HF_HUB_DISABLE_TELEMETRY=1
export PIP_QUIET=2 PIP_COMPILE=0 UV_PYTHON_DOWNLOADS=never
# The installs compile nothing, so without a cache each of the tests' processes would compile numpy.
unset PYTHONDONTWRITEBYTECODE

# What `python3` means can depend on the folder, as with pyenv, so the steps use these whole paths.
find_python() { PYENV_VERSION=$1 "python$1" -c 'import sys; print(sys._base_executable)'; }
python314=$(find_python 3.14)
python315=$(find_python 3.15)

# uv installs in seconds, so it serves wherever pip is not the point.
[[ -x $work/uv/bin/uv ]] || "$python315" -m pip install --target "$work/uv" uv
uv() { "$work/uv/bin/uv" --quiet "$@"; }

# conda_env FOLDER PACKAGE...: installs conda-forge's packages in "$work/FOLDER".
conda_env() {
  flock "$work/conda.lock" \
    micromamba create --yes --quiet --prefix "$work/$1" --channel conda-forge "${@:2}"
}

# apt_install PACKAGE...: installs those of Debian's packages that are missing.
apt_install() {
  dpkg --status "$@" &>/dev/null && return
  (
    flock 9
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends "$@"
  ) 9>"$work/apt.lock"
}

# wheel: prints the path of our wheel. The first call builds it on 3.15, by way of the sdist.
wheel() {
  compgen -G "$work/dist/*-cp314-abi3-*.whl" && return
  uv build --python "$python315" --out-dir "$work/dist" "$root" >&2 || return
  compgen -G "$work/dist/*-cp314-abi3-*.whl"
}

# new_venv FOLDER PYTHON REQUIREMENT...: installs in a new environment, "$work/FOLDER".
new_venv() {
  uv venv --clear --python "$2" "$work/$1"
  add_to "$1" "${@:3}"
}

# add_to FOLDER REQUIREMENT...: installs in that environment.
add_to() { uv pip install --python "$work/$1/bin/python" "${@:2}"; }

# add_foreign FOLDER VERSION REQUIREMENT: installs a wheel for another Python, as the manual says.
add_foreign() {
  local python=$work/$1/bin/python
  "$python" -m pip install --upgrade --python-version "$2" --only-binary :all: --no-deps \
    --target "$("$python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')" "$3"
}

# The next three work outside the checkout, so that an install cannot fall back on the source.

# first_run FOLDER VERSION: runs a model and `ort-inspect` there, which must be on that Python.
first_run() (
  cd "$work"
  "$1/bin/python" --version | grep -F "Python $2."
  "$1/bin/python" "$root/examples/first_run.py"
  "$1/bin/ort-inspect" --devices
)

# run_tests FOLDER ARGUMENT...: runs pytest in that environment, on two cores. Give whole paths.
run_tests() {
  (cd "$work" && "$1/bin/pytest" -q -n 2 -p no:cacheprovider "${@:2}")
}

# frozen_app FOLDER: freezes a program in that environment, with no flags, and runs it.
frozen_app() (
  add_to "$1" pyinstaller
  cd "$work/$1"
  bin/pyinstaller "$root/tests/scenarios/frozen_app.py" &>pyinstaller.log ||
    { cat pyinstaller.log >&2 && exit 1; }
  dist/frozen_app/frozen_app
)

# use_fixtures: sets up a run of the suite, with what downloads/readme.sh fetched, if it has run.
use_fixtures() {
  # These belong to the torch step, whose models are being exported meanwhile.
  export PYTEST_ADDOPTS="--ignore-glob=/*/tests/exported --ignore-glob=/*/tests/with_torch ${PYTEST_ADDOPTS-}"
  [[ -d $work/vulkan ]] || return 0
  VK_ICD_FILENAMES=$(compgen -G "$work/vulkan/share/vulkan/icd.d/lvp_icd*.json")
  export VK_ICD_FILENAMES ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1
  export LD_LIBRARY_PATH=$work/loader${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  export ORT_CFFI_TEST_OLD_LIBRARY=$work/too-old/onnxruntime/capi/libonnxruntime.so.1.23.2
}

# readme_command PYTHON WORD: runs the README's command that has this word, with that `python3`.
readme_command() (
  python=$1
  python3() { "$python" "$@"; }
  command=$(grep -m1 "^python3 -m venv .*$2" README.md)
  eval "$command"
)
