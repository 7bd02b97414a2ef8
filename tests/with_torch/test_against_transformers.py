"""The examples against transformers, with the model on PyTorch."""

import runpy

import numpy as np
import pytest

import ort_cffi as ort

from support import ROOT

EXAMPLE = ROOT / "examples/generate_text.py"
PROMPT, COUNT = "The best way to learn a language is", 16
FULL_STOP, END_OF_TEXT = 13, 50256


@pytest.fixture(scope="module")
def tokenizer(distilgpt2):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(distilgpt2)


@pytest.fixture(scope="module")
def expected(tokenizer):
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")

    def generate(beams, end):
        settings = {"num_beams": beams, "length_penalty": 0.0} if beams > 1 else {}
        [tokens] = model.generate(
            **tokenizer(PROMPT, return_tensors="pt"),
            **settings,
            max_new_tokens=COUNT,
            eos_token_id=end,
            pad_token_id=end,
        )
        return tokens.tolist()

    return generate


@pytest.mark.parametrize("end", [END_OF_TEXT, FULL_STOP])
def test_the_same_tokens(distilgpt2, tokenizer, expected, end):
    example = runpy.run_path(str(EXAMPLE))
    job = ort.Session(distilgpt2 / "model.onnx"), tokenizer.encode(PROMPT), COUNT, end
    assert example["beam_search"](*job, 1) == expected(1, end)
    assert example["beam_search"](*job, 3) == expected(3, end)


def test_whispers_features():
    from transformers import WhisperFeatureExtractor

    seconds = np.arange(40_000) / 16_000
    chirp = np.sin(2 * np.pi * 1500 * seconds**2) * np.random.default_rng(0).uniform(size=40_000)
    [theirs] = WhisperFeatureExtractor()(chirp, sampling_rate=16_000).input_features
    log_mel = runpy.run_path(str(ROOT / "examples/transcribe.py"))["log_mel"]
    np.testing.assert_allclose(log_mel(chirp), theirs, atol=1e-3)
