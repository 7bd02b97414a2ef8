"""examples/generate_text.py, against a manual loop on the official package and against PyTorch."""

import sys

import pytest

import ort_cffi as ort

from bench.generation import END_OF_TEXT, EXAMPLE, manual_loop
from support import ROOT, UNPOISONED, run_process

PROMPT, COUNT = "The best way to learn a language is", 16
FULL_STOP = 13


@pytest.fixture(scope="module")
def tokenizer(distilgpt2):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(distilgpt2)


@pytest.fixture(scope="module")
def sessions(distilgpt2, official):
    model = distilgpt2 / "model.onnx"
    return ort.Session(model), official.InferenceSession(model)


@pytest.fixture(scope="module")
def pytorch_model():
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")


def generate(session, prompt, end, beams):
    if beams == 1:
        return EXAMPLE["greedy"](session, prompt, COUNT, end)
    return EXAMPLE["beam_search"](session, prompt, COUNT, end, beams)


@pytest.mark.parametrize("end", [END_OF_TEXT, FULL_STOP])
@pytest.mark.parametrize("beams", [1, 3])
def test_the_same_tokens(sessions, pytorch_model, tokenizer, beams, end):
    ours, theirs = sessions
    prompt = tokenizer.encode(PROMPT)
    tokens = generate(ours, prompt, end, beams)
    assert tokens == manual_loop(theirs, prompt, COUNT, end, beams)

    settings = {"num_beams": beams, "length_penalty": 0.0} if beams > 1 else {}
    [expected] = pytorch_model.generate(
        **tokenizer(PROMPT, return_tensors="pt"),
        **settings,
        max_new_tokens=COUNT,
        eos_token_id=end,
        pad_token_id=end,
    )
    assert tokens == expected.tolist()


def test_the_program(distilgpt2, sessions, tokenizer):
    prompt = tokenizer.encode(PROMPT)
    greedy, beams = (generate(sessions[0], prompt, END_OF_TEXT, count) for count in (1, 3))
    assert greedy != beams
    program = [sys.executable, ROOT / "examples/generate_text.py", distilgpt2, PROMPT]
    done = run_process([*program, "--beams=3", f"--tokens={COUNT}"], env=UNPOISONED)
    assert done.stdout == tokenizer.decode(beams) + "\n"
