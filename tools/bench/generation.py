"""Workloads of examples/generate_text.py, against a loop that carries the cache by hand."""

import runpy
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

import ort_cffi as ort

import pretrained
from bench.timing import Workload

# Both sides make their feeds and choose their tokens with the example's functions.
EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "generate_text.py"))
END_OF_TEXT = 50256
_PROMPT = [464, 3139, 286, 4881, 318]  # It reads "The capital of France is".
_TOKENS = 48


def generation(_: Path) -> Iterator[Workload]:
    """Text generation: distilgpt2, for each token"""
    model = pretrained.distilgpt2_folder() / "model.onnx"
    theirs, ours = onnxruntime.InferenceSession(model), ort.Session(model)
    job = _PROMPT, _TOKENS, END_OF_TEXT
    for name, beams, example in (
        ("greedy", 1, partial(EXAMPLE["greedy"], ours, *job)),
        ("three beams", 3, partial(EXAMPLE["beam_search"], ours, *job, 3)),
    ):
        official = partial(manual_loop, theirs, *job, beams)
        calls = len(official()) - len(_PROMPT)
        yield Workload(name, official, example, calls=calls, rounds=7, threaded=True)


def manual_loop(
    session: onnxruntime.InferenceSession, prompt: list[int], count: int, end: int, beams: int
) -> list[int]:
    """What the example does, on the official package. One beam is greedy."""
    cache: dict[str, NDArray[Any]] = {}
    for info in session.get_inputs():
        if info.name.startswith("past_key_values."):
            _, heads, _, width = info.shape
            cache[info.name] = np.zeros((1, heads, 0, width), np.float32)
    names = ["logits", *(name.replace("past_key_values", "present") for name in cache)]

    tokens, cached, scores = np.array([prompt]), 0, np.zeros(1, np.float32)
    for _ in range(count):
        logits, *presents = session.run(names, EXAMPLE["feed"](tokens, cached) | cache)
        cached = tokens.shape[1]
        if beams == 1:
            tokens = np.column_stack([tokens, logits[:, -1].argmax(axis=1)])
        else:
            rows, tokens, scores = EXAMPLE["extend"](tokens, scores, logits[:, -1], end, beams)
            presents = [present[rows] for present in presents]
        if tokens[0, -1] == end:
            break
        cache = dict(zip(cache, presents, strict=True))
    added: list[int] = EXAMPLE["until_end"](tokens[0, len(prompt) :].tolist(), end)
    return prompt + added
