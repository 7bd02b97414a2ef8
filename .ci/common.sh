# What every step can use.
root=$PWD
work=$root/.ci/work
export ORT_DISABLE_TELEMETRY=1 HF_HUB_DISABLE_TELEMETRY=1 PIP_QUIET=2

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

# wheel: prints the path of our abi3 wheel. The first call builds it, by way of the sdist.
wheel() {
  compgen -G "$work/dist/*-abi3-*.whl" && return
  "$root/.venv/bin/python" -m build --outdir "$work/dist" "$root" >"$work/build.log" 2>&1 ||
    { cat "$work/build.log" >&2 && return 1; }
  compgen -G "$work/dist/*-abi3-*.whl"
}

# new_venv FOLDER PYTHON REQUIREMENT...: installs in a new environment, "$work/FOLDER".
new_venv() {
  "$2" -m venv --clear "$work/$1"
  "$work/$1/bin/pip" install --no-compile "${@:3}"
}

# The next two work outside the checkout, so that an install cannot fall back on the source.

# first_run FOLDER: runs a model and `ort-inspect` in that environment.
first_run() {
  (cd "$work" && "$1/bin/python" "$root/examples/first_run.py" && "$1/bin/ort-inspect" --devices)
}

# run_tests FOLDER ARGUMENT...: runs pytest in that environment, on two cores. Give whole paths.
run_tests() {
  (cd "$work" && "$1/bin/pytest" -q -n 2 -p no:cacheprovider "${@:2}")
}

# use_fixtures: shows the tests what downloads/readme.sh fetched, if it has run.
use_fixtures() {
  [[ -d $work/vulkan ]] || return 0
  VK_ICD_FILENAMES=$(compgen -G "$work/vulkan/share/vulkan/icd.d/lvp_icd*.json")
  export VK_ICD_FILENAMES ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1
  export LD_LIBRARY_PATH=$work/loader${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  export ORT_CFFI_TEST_OLD_LIBRARY=$work/too-old/onnxruntime/capi/libonnxruntime.so.1.23.2
}

# readme_command WORD: prints the README's command that has this word.
readme_command() { grep -m1 "^python3 -m venv .*$1" "$root/README.md"; }
