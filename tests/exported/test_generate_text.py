"""examples/generate_text.py, against a plain loop on the official package."""

import sys

import pytest

import ort_cffi as ort

from support import ROOT, UNPOISONED, need, run_process

TEXT = "The best way to learn a language is"
PROMPT = [464, 1266, 835, 284, 2193, 257, 3303, 318]
COUNT = 12
FULL_STOP, END_OF_TEXT = 13, 50256


@pytest.fixture(scope="module")
def expected(distilgpt2, official):
    need("tokenizers")
    from bench.generation import plain_beam_search

    session = official.InferenceSession(distilgpt2 / "model.onnx")
    return lambda end, beams: plain_beam_search(session, PROMPT, COUNT, end, beams)


def test_the_same_tokens(distilgpt2, expected):
    from bench.generation import EXAMPLE

    session = ort.Session(distilgpt2 / "model.onnx")
    for end, beams in (END_OF_TEXT, 1), (FULL_STOP, 1), (FULL_STOP, 3):
        tokens = EXAMPLE["beam_search"](session, PROMPT, COUNT, end, beams)
        assert len(tokens) > len(PROMPT) and tokens == expected(end, beams)


def test_the_program(distilgpt2, expected):
    from tokenizers import Tokenizer

    tokens = expected(END_OF_TEXT, 3)
    assert tokens != expected(END_OF_TEXT, 1)
    text = Tokenizer.from_file(distilgpt2 / "tokenizer.json").compile().decode(tokens)
    program = [sys.executable, ROOT / "examples/generate_text.py", distilgpt2, TEXT]
    printed = run_process([*program, "--beams=3", f"--tokens={COUNT}"], env=UNPOISONED).stdout
    assert printed == text + "\n"
