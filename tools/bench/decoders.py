"""Greedy decoding with the official package, with onnxruntime-genai and with ort_cffi.

Each function imports only the package that it uses, so that a process's memory is fair. As a
program, this reads one prompt in a new process: see `prompt_in_new_process`.
"""

import json
import pickle
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from bench.jobs import Feed, Figures
from bench.probe import megabytes

type Tokens = Iterator[int]

# genai sets aside a cache of the greatest length, so it is told that replies are no longer than this.
LONGEST_REPLY = 256


class Side(NamedTuple):
    """A model, and the package that runs it."""

    package: Literal["official", "genai", "ours"]
    model: Path
    threads: int
    chunk_size: int | None = None  # With this, genai takes a prompt in pieces.


@cache
def load(side: Side) -> Any:
    if side.package == "ours":
        import ort_cffi

        return ort_cffi.Session(side.model, threads=side.threads, last_position=True)
    if side.package == "official":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = side.threads
        return onnxruntime.InferenceSession(side.model, options)
    import onnxruntime_genai as genai

    config = genai.Config(str(side.model.parent))
    settings = {
        "model": {"decoder": {"session_options": {"intra_op_num_threads": side.threads}}},
        "search": {"chunk_size": side.chunk_size} if side.chunk_size else {},
    }
    config.overlay(json.dumps(settings))
    return genai.Model(config)


def encode(folder: Path, text: str) -> list[int]:
    from tokenizers import Tokenizer

    return list(Tokenizer.from_file(folder / "tokenizer.json").compile().encode(text).ids)


def prompts(folder: Path, lengths: Sequence[int]) -> list[list[int]]:
    """Texts that count upwards, each from another number.

    A model is sure how they go on, so rounding changes no token, and none of them ends.
    """
    ids = encode(folder, ", ".join(map(str, range(100, 1000))))  # Each takes five tokens.
    return [ids[5 * number :][:length] for number, length in enumerate(lengths)]


def greedy(side: Side, prompt: list[int], **encoded: Any) -> Tokens:
    """The likeliest token, again and again. `encoded` is what an encoder gave."""
    if side.package == "genai":
        yield from _with_genai(load(side), prompt)
    elif side.package == "ours":
        yield from _with_stream(load(side).stream(), prompt, **encoded)
    else:
        yield from plain_loop(load(side), prompt, **encoded)


def likeliest(logits: Any) -> int:
    return int(logits[0, -1].argmax())


def _with_stream(stream: Any, prompt: list[int], **encoded: Any) -> Tokens:
    feed = {"input_ids": np.array([prompt]), **encoded}
    while True:
        yield (token := likeliest(stream.run(feed)[0]))
        feed = {"input_ids": np.array([[token]])}


class ByHand:
    """A decoder on the official package, with its cache, masks and positions carried by hand."""

    def __init__(self, session: Any, **encoded: Any) -> None:
        self.session, self.encoded, self.length = session, encoded, 0
        shapes = {each.name: each.shape for each in session.get_inputs()}
        self.inputs = shapes.keys()
        # The builder's exports leave out the width of a head, which is 64 in every model here.
        self.cache = {
            name: np.zeros((1, shape[1], 0, 64), np.float32)
            for name, shape in shapes.items()
            if name.startswith("past_key_values")
        }
        self.changing = list(self.cache)
        self.outputs = ["logits", *(n.replace("past_key_values", "present") for n in self.cache)]

    def step(self, tokens: Any) -> Any:
        """The logits of these new tokens."""
        rows, total = len(tokens), self.length + tokens.shape[1]
        feed: Feed = {"input_ids": tokens, **self.encoded, **self.cache}
        if "attention_mask" in self.inputs:
            feed["attention_mask"] = np.ones((rows, total), np.int64)
        if "position_ids" in self.inputs:
            feed["position_ids"] = np.tile(np.arange(self.length, total), (rows, 1))
        if "use_cache_branch" in self.inputs:
            feed["use_cache_branch"] = np.array([self.length > 0])
        logits, *presents = self.session.run(self.outputs, feed)
        self.cache.update(zip(self.changing, presents, strict=True))
        if not self.length:  # Attention over an encoder is cached by the first step alone.
            self.changing = [name for name in self.changing if "encoder" not in name]
            self.outputs = [name for name in self.outputs if "encoder" not in name]
        self.length = total
        return logits


def plain_loop(session: Any, prompt: list[int], **encoded: Any) -> Tokens:
    decoder, unread = ByHand(session, **encoded), prompt
    while True:
        unread = [likeliest(decoder.step(np.array([unread])))]
        yield unread[0]


def _with_genai(model: Any, prompt: list[int]) -> Tokens:
    import onnxruntime_genai as genai

    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(max_length=len(prompt) + LONGEST_REPLY)
    generator = genai.Generator(model, parameters)
    generator.append_tokens(np.array(prompt, np.int32))
    while True:
        generator.generate_next_token()
        yield int(generator.get_next_tokens()[0])


def read_prompt(side: Side, prompt: list[int]) -> Figures:
    """The time to the first token. A few more follow, for the comparison of results."""
    load(side)
    start = time.perf_counter()
    first = next(tokens := greedy(side, prompt))
    return Figures(time.perf_counter() - start, [first, *islice(tokens, 8)])


def prompt_in_new_process(side: Side, prompt: list[int]) -> Figures:
    """`read_prompt`, with the peak memory of a process that does nothing else."""
    done = subprocess.run(
        [sys.executable, "-m", "bench.decoders"],
        cwd=Path(__file__).parents[1],
        input=pickle.dumps((tuple(side), prompt)),
        stdout=subprocess.PIPE,
        check=True,
    )
    figures: Figures = pickle.loads(done.stdout)
    return figures


def main() -> None:
    side, prompt = pickle.load(sys.stdin.buffer)
    figures = read_prompt(Side(*side), prompt)
    pickle.dump(figures._replace(megabytes=megabytes("VmHWM")), sys.stdout.buffer)


if __name__ == "__main__":
    main()
