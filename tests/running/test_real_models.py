import os
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import ort_cffi as ort

from support import ROOT, WARM, assert_same, run_process

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"


def test_minilm(minilm, official):
    ours, theirs, random = (
        ort.Session(minilm),
        official.InferenceSession(minilm),
        np.random.default_rng(0),
    )
    assert ours.inputs[0].shape == (None, None) and ours.outputs[0].shape == (None, None, 384)
    for shape in [(1, 5), (3, 17), (2, 64)] + [(1, 16)] * WARM:
        ids = random.integers(1000, 20000, shape)
        feed = {
            "input_ids": ids,
            "attention_mask": (ids > 3000).astype(np.int64),
            "token_type_ids": 0 * ids,
        }
        assert_same(list(ours.run(feed)), theirs.run(None, feed))


def test_silero(silero, official):
    ours, theirs, random = (
        ort.Session(silero),
        official.InferenceSession(silero),
        np.random.default_rng(0),
    )
    for rate, length in (16000, 576), (8000, 288):
        state = np.zeros((2, 1, 128), "f")
        for _ in range(WARM):
            feed = {
                "input": random.normal(0, 0.2, (1, length)).astype("f"),
                "state": state,
                "sr": np.array(rate),
            }
            _, state = outputs = ours.run(feed)
            assert_same(list(outputs), theirs.run(None, feed))


def example_scores(model):
    printed = run_process([sys.executable, str(ROOT / "examples/squeezenet.py"), str(model)]).stdout
    assert "'data_0', tensor(float32, [1, 3, 224, 224])" in printed
    return [float(score) for score in re.findall(r"\] = (\S+)", printed)]


def test_light_squeezenet():
    stored = onnx.numpy_helper.to_array(onnx.load_tensor(LIGHT / "light_squeezenet_output_0.pb"))
    model, size = LIGHT / "light_squeezenet.onnx", 3 * 224 * 224
    (scores,) = ort.Session(model)((np.arange(size) / size).astype("f").reshape(1, 3, 224, 224))
    np.testing.assert_allclose(scores, stored, rtol=1e-3)
    assert example_scores(model) == pytest.approx(stored.ravel()[:5], abs=1e-6)


@pytest.mark.skipif(
    "ORT_CFFI_TEST_SQUEEZENET" not in os.environ,
    reason="set ORT_CFFI_TEST_SQUEEZENET to the model zoo's squeezenet1.0-8.onnx",
)
def test_model_zoo_squeezenet():
    expected = [0.000045, 0.003846, 0.000125, 0.001180, 0.001317]
    assert example_scores(os.environ["ORT_CFFI_TEST_SQUEEZENET"]) == pytest.approx(
        expected, abs=1e-6
    )
