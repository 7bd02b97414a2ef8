"""examples/generate_text.py, against a manual loop on the official package."""

import pytest

import ort_cffi as ort

PROMPT = [464, 1266, 835, 284, 2193, 257, 3303, 318]  # "The best way to learn a language is"
COUNT = 16
FULL_STOP, END_OF_TEXT = 13, 50256


@pytest.fixture(scope="module")
def sessions(distilgpt2, official):
    model = distilgpt2 / "model.onnx"
    return ort.Session(model), official.InferenceSession(model)


@pytest.mark.parametrize("end", [END_OF_TEXT, FULL_STOP])
@pytest.mark.parametrize("beams", [1, 3])
def test_the_same_tokens(sessions, beams, end):
    from bench.generation import EXAMPLE, manual_loop  # It imports the official package.

    ours, theirs = sessions
    if beams == 1:
        tokens = EXAMPLE["greedy"](ours, PROMPT, COUNT, end)
    else:
        tokens = EXAMPLE["beam_search"](ours, PROMPT, COUNT, end, beams)
    assert len(tokens) > len(PROMPT)
    assert tokens == manual_loop(theirs, PROMPT, COUNT, end, beams)
