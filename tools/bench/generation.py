"""One text at a time, against a plain loop on the official package and against onnxruntime-genai."""

import runpy
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import ort_cffi as ort

import pretrained
from bench.contest import Contest, continuing
from bench.decoders import (
    ByHand,
    Side,
    encode,
    greedy,
    load,
    prompt_in_new_process,
    prompts,
    read_prompt,
)
from bench.timing import Workload

# Both sides choose their beams with the example's functions.
EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "generate_text.py"))
END_OF_TEXT = 50256
SMOLLM2 = {
    "SmolLM2 int4": pretrained.smollm2_int4_folder,
    "SmolLM2 float32": pretrained.smollm2_float32_folder,
    "SmolLM2 from optimum": pretrained.smollm2_optimum_folder,
}


def sides(model: Path) -> tuple[Side, Side, Side | None]:
    """Ours, the official package, and genai if it takes the model. Each has every core."""
    cores, has_genai = ort.usable_cores(), model.with_name("genai_config.json").exists()
    genai = Side("genai", model, cores) if has_genai else None
    return Side("ours", model, cores), Side("official", model, cores), genai


def generation(_: Path) -> Iterator[Workload]:
    """One text at a time, against a plain loop on the official package and onnxruntime-genai"""
    for label, find in SMOLLM2.items():
        yield from _smollm2(label, find())
        load.cache_clear()
    yield from _encoder_decoders()
    yield from _beams()
    load.cache_clear()


def _smollm2(label: str, folder: Path) -> Iterator[Workload]:
    ours, official, genai = sides(folder / "model.onnx")
    peers = {"a plain loop": official} | ({"genai": genai} if genai else {})
    short, long = prompts(folder, [32, 2000])

    for prompt in [short, long] if genai else [short]:
        jobs = {name: continuing(greedy(side, prompt), 8) for name, side in peers.items()}
        contest = Contest(continuing(greedy(ours, prompt), 8), jobs, rounds=7)
        yield from contest.rows(f"{label}, a token after {len(prompt):,}")

    if "float32" in label:  # Its prompt takes the same path as int4's.
        return
    read = partial(prompt_in_new_process if genai else read_prompt, prompt=long)
    if genai:
        peers["genai with `chunk_size`"] = genai._replace(chunk_size=256)
    jobs = {name: partial(read, side) for name, side in peers.items()}
    contest = Contest(partial(read, ours), jobs, rounds=2)
    yield from contest.rows(f"{label}, a prompt of 2,000")
    if genai:
        yield from contest.rows(f"{label}, peak memory at 2,000 tokens", "megabytes")


def _encoder_decoders() -> Iterator[Workload]:
    """The encoder is the same on both sides, so it is left out. The first step is timed too."""
    whisper, t5 = pretrained.whisper_tiny_folder(), pretrained.t5_small_folder()
    noise = np.random.default_rng(0).normal(size=(1, 80, 3000)).astype(np.float32)
    start = [50258, 50259, 50359, 50363]  # These ask for English, and no timestamps.
    yield _decoding("whisper-tiny", whisper, start, [noise])
    text = np.array([encode(t5, "translate English to German: " + "The house is very old. " * 5)])
    mask = np.ones_like(text)
    yield _decoding("t5-small", t5, [0], [text, mask], encoder_attention_mask=mask)


def _decoding(
    label: str, folder: Path, prompt: list[int], inputs: list[Any], **encoded: Any
) -> Workload:
    (encoded["encoder_hidden_states"],) = ort.Session(folder / "encoder_model.onnx")(*inputs)
    ours, official, _ = sides(folder / "decoder_model_merged.onnx")
    count = 24

    def decode(side: Side) -> list[int]:
        return list(islice(greedy(side, prompt, **encoded), count))

    name = f"{label}, a token of the decoder, against a plain loop"
    jobs = partial(decode, official), partial(decode, ours)
    return Workload(name, *jobs, calls=count, rounds=5, threaded=True)


def _beams() -> Iterator[Workload]:
    folder = pretrained.distilgpt2_folder()
    ours, official, _ = sides(folder / "model.onnx")
    job = encode(folder, "The capital of France is"), 12, END_OF_TEXT, 3
    yield Workload(
        "distilgpt2, a token of three beams, against a plain loop",
        lambda: plain_beam_search(load(official), *job),
        lambda: EXAMPLE["beam_search"](load(ours), *job),
        calls=job[1],
        rounds=5,
        threaded=True,
    )


def plain_beam_search(
    session: Any, prompt: list[int], count: int, end: int, beams: int
) -> list[int]:
    """What examples/generate_text.py does, on the official package."""
    decoder, tokens, scores = ByHand(session), np.array([prompt]), np.zeros(1, np.float32)
    for _ in range(count):
        logits = decoder.step(tokens[:, decoder.length :])
        rows, tokens, scores = EXAMPLE["extend"](tokens, scores, logits[:, -1], end, beams)
        if tokens[0, -1] == end:
            break
        decoder.cache = {name: cache[rows] for name, cache in decoder.cache.items()}
    added: list[int] = EXAMPLE["until_end"](tokens[0, len(prompt) :].tolist(), end)
    return prompt + added
