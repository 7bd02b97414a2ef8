"""Published packages, unedited, print the same on us as on the official package."""

import sys

import pytest

from support import ROOT, need, run_process

QUIET = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "MALLOC_PERTURB_": None,
}


@pytest.mark.parametrize(
    ("package", "sign_of_life"),
    [
        ("magika", "python"),
        ("rapidocr", "2027"),
        ("fastembed", "384 ["),
        ("skl2onnx", "{'different': "),
    ],
)
def test_same_output(request, package, sign_of_life):
    need("onnxruntime", package)
    program = [str(ROOT / f"tests/compat/clients/use_{package}.py")]
    if package == "fastembed":
        program.append(str(request.getfixturevalue("minilm").parent.parent))
    theirs = run_process([sys.executable, *program], env=QUIET).stdout
    ours = run_process([sys.executable, "-m", "ort_cffi.compat", *program], env=QUIET).stdout
    assert sign_of_life in ours and ours == theirs
    # It really was our library that ran.
    broken = run_process(
        [sys.executable, "-m", "ort_cffi.compat", *program],
        env=QUIET | {"ORT_CFFI_LIBRARY": "absent"},
        check=False,
    )
    assert broken.returncode and "absent" in broken.stderr
