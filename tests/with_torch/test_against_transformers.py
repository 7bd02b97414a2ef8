"""examples/generate_text.py, against `generate` in transformers, with the model on PyTorch."""

import runpy
import sys

import pytest

import ort_cffi as ort

from support import ROOT, UNPOISONED, run_process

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
    assert example["greedy"](*job) == expected(1, end)
    assert example["beam_search"](*job, 3) == expected(3, end)


def test_the_program(distilgpt2, tokenizer, expected):
    greedy, beams = expected(1, END_OF_TEXT), expected(3, END_OF_TEXT)
    assert greedy != beams
    program = [sys.executable, EXAMPLE, distilgpt2, PROMPT, "--beams=3", f"--tokens={COUNT}"]
    assert run_process(program, env=UNPOISONED).stdout == tokenizer.decode(beams) + "\n"
