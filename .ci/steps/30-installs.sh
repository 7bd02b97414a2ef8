# Each way of installing runs a model with no other runtime, and harms none that is there.
ours=$(wheel)
mkdir -p "$work/installs"
cd "$work/installs"

# uses_own_runtime FOLDER
uses_own_runtime() {
  first_run "$1" | tee report.txt
  grep -q "It comes with ort_cffi" report.txt
  if compgen -G "$work/$1/lib/*/site-packages/onnxruntime*"; then return 1; fi
}

# frozen_app FOLDER: freezes a program in that environment, with no flags, and runs it.
frozen_app() {
  rm -rf build dist
  "$work/$1/bin/pip" install pyinstaller
  "$work/$1/bin/pyinstaller" "$root/tests/scenarios/frozen_app.py" &>pyinstaller.log ||
    { cat pyinstaller.log >&2 && return 1; }
  dist/frozen_app/frozen_app
}

echo "-- The wheel, built from the sdist, has the runtime and its terms. The sdist has no binary."
python3 -m zipfile -l "$ours" >wheel.txt
for file in libonnxruntime.so LICENSE ThirdPartyNotices.txt; do grep "bundled/$file" wheel.txt; done
tar -tf "$work"/dist/*.tar.gz >sdist.txt
if grep -E 'bundled|\.so' sdist.txt; then exit 1; fi

echo "-- From a git URL, and frozen"
new_venv installs/git python3 "git+file://$root"
uses_own_runtime installs/git
frozen_app installs/git

echo "-- The README's first command, in a fresh clone"
rm -rf clone
git clone --quiet "$root" clone
command=$(readme_command first_run)
(cd clone && bash -c "$command")
uses_own_runtime installs/clone/.venv
[[ -z $(git -C clone status --porcelain) ]]

echo "-- The wheel, beside too old an accelerated runtime"
new_venv installs/beside python3 onnxruntime-openvino==1.23.0
beside/bin/pip install "$ours"
first_run installs/beside &>report.txt
grep "RuntimeWarning.*onnxruntime-openvino 1.23.0" report.txt
grep "It comes with ort_cffi" report.txt
beside/bin/python -c 'import onnxruntime; print(onnxruntime.get_available_providers())' | grep OpenVINO

echo "-- Beside one that is new enough, and frozen with it"
beside/bin/pip install onnxruntime-openvino==1.24.1
first_run installs/beside >report.txt
grep "belongs to the installed onnxruntime-openvino" report.txt
frozen_app installs/beside >report.txt
grep OpenVINO report.txt
