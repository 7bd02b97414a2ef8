"""Packages that are built on PyTorch, unedited, give the same on us as on the official package."""

import json
import sys

import numpy as np
import pytest

import pretrained
from support import TESTS, UNPOISONED, run_process


@pytest.fixture(scope="module")
def results(distilgpt2):
    """Ours, and then the official package's."""
    program = [TESTS / "scenarios/torch_clients.py", distilgpt2, pretrained.minilm_folder()]
    env = UNPOISONED | {"HF_HUB_OFFLINE": "1"}
    ours, theirs = (
        json.loads(run_process([*python, *program], env=env, timeout=600).stdout.splitlines()[-1])
        for python in ([sys.executable, "-m", "ort_cffi.compat"], [sys.executable])
    )
    assert (ours["package"], theirs["package"]) == ("ort_cffi.compat", "onnxruntime")
    return ours, theirs


@pytest.mark.parametrize("way", ["optimum", "optimum with a binding"])
def test_optimum(results, way):
    ours, theirs = results
    assert ours[way] == theirs[way] and len(ours[way]) == 12


def test_sentence_transformers(results):
    ours, theirs = (np.array(each["sentence-transformers"]) for each in results)
    assert ours.shape == (2, 384)
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_an_onnx_program_with_a_bfloat16_output(results):
    ours, theirs = results
    assert ours["ONNXProgram"] == theirs["ONNXProgram"] == ["torch.bfloat16", [0.5, -1.5, 2.0**99]]
