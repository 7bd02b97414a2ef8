"""Standing in for the official package, by `install()` or by the launcher."""

import importlib
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import ort_cffi as ort
from ort_cffi import compat

import models
from support import TESTS, in_subprocess, need, run_process


@pytest.mark.parametrize("target", [["program.py"], ["-m", "program"]])
def test_launcher(tmp_path, target):
    need("onnxruntime")
    shutil.copy(TESTS / "scenarios/official_client.py", tmp_path / "program.py")
    done = run_process([sys.executable, "-m", "ort_cffi.compat", *target, "-x"], cwd=tmp_path)
    assert done.stdout == "ort_cffi.compat ort_cffi.compat ['-x']\n"


@in_subprocess
def test_quantization_works_without_the_official_extension(tmp_path):
    need("onnxruntime")
    compat.install()
    compat.install()
    os.chdir(tmp_path)
    from onnxruntime import quantization

    Path("m.onnx").write_bytes(models.perceptron(16, 16).SerializeToString())
    x = np.random.default_rng(0).random((4, 16), "f")

    class Reader(quantization.CalibrationDataReader):
        batches = iter([{"h0": x}])

        def get_next(self):
            return next(self.batches, None)

    quantization.quantize_dynamic("m.onnx", "dynamic.onnx")
    quantization.quantize_static("m.onnx", "static.onnx", Reader())
    for name in "dynamic.onnx", "static.onnx":
        np.testing.assert_allclose(ort.Session(name)(x)[0], ort.Session("m.onnx")(x)[0], atol=0.05)
    loaded = [getattr(module, "__file__", None) or "" for module in list(sys.modules.values())]
    assert not [path for path in loaded if "pybind11_state" in path and not path.endswith(".py")]


@in_subprocess
def test_install_after_the_official_package():
    importlib.import_module("onnxruntime")
    with pytest.raises(ort.LibraryError, match="already imported"):
        compat.install()


@in_subprocess
def test_onnxruntime_genai_finds_the_runtime():
    need("onnxruntime_genai")
    compat.install()
    import onnxruntime_genai

    assert os.path.exists(os.environ["ORT_LIB_PATH"]) and onnxruntime_genai.Model
    session = sys.modules["onnxruntime"].InferenceSession(models.identity("float[N]"))
    assert session.run(None, {"x": [1]})[0] == 1
