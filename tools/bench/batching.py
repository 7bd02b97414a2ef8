"""Workloads of the batcher, and of many asynchronous clients."""

import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import onnx
import onnxruntime

import ort_cffi as ort
from ort_cffi.serving.independence.graphs import row_axes
from ort_cffi.session import runner_of

import models
import pretrained
from bench import jobs
from bench.job_process import in_processes
from bench.jobs import Feed, Figures, Setup
from bench.runs import floats
from bench.timing import Reading, Settings, Workload

Job = partial[Figures]


class Approximately:
    """A result that equals another but for rounding, which the size of a batch can change."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Approximately) and _is_close(self.value, other.value)


def _is_close(ours: Any, theirs: Any) -> bool:
    if isinstance(theirs, dict):
        return _is_close(list(ours.items()), list(theirs.items()))
    if isinstance(theirs, list | tuple):
        return len(ours) == len(theirs) and all(map(_is_close, ours, theirs))
    return np.shape(ours) == np.shape(theirs) and np.allclose(ours, theirs, 1e-4, 1e-4)


def _compared(name: str, official: Job, ours: Job, **settings: Unpack[Settings]) -> Workload:
    """The rows for "p99 latency" and for "peak memory" give that figure instead of the time."""

    def side(job: Job) -> Reading:
        if name.startswith("peak memory"):
            [figures] = in_processes(1, job.func, *job.args)
            return Reading(figures.megabytes, Approximately(figures.results))
        figures = job()
        figure = figures.p99 if name.startswith("p99 latency") else figures.seconds
        return Reading(figure, Approximately(figures.results))

    unit, rounds = ("MB", 1) if name.startswith("peak memory") else ("s", 3)
    settings = Settings(rounds=rounds, threaded=True) | settings
    return Workload(name, partial(side, official), partial(side, ours), unit=unit, **settings)


def _sentences(count: int, least: int = 4, most: int = 256) -> list[list[int]]:
    """The tokens of sentences from all over Python's manual, in their order."""
    from pydoc_data.topics import topics

    from tokenizers import Tokenizer

    editable = Tokenizer.from_file(pretrained.minilm_folder() / "tokenizer.json")
    editable.padding = editable.truncation = None
    tokenizer = editable.compile()
    texts = dict.fromkeys(re.split(r"(?<=[.?!])\s+", " ".join(topics.values())))
    fitting = [ids for text in texts if least <= len(ids := tokenizer.encode(text).ids) <= most]
    return [list(fitting[index * len(fitting) // count]) for index in range(count)]


def many_inputs(_: Path) -> Iterator[Workload]:
    """Many inputs: MiniLM on 600 sentences of Python's manual, for each sentence"""
    model, sentences = pretrained.minilm(), _sentences(600)
    in_order = list(range(len(sentences)))
    by_length = sorted(in_order, key=lambda index: len(sentences[index]))
    by_tokens: list[list[int]] = [[]]
    for index in by_length:
        if by_tokens[-1] and (len(by_tokens[-1]) + 1) * len(sentences[index]) > 256:
            by_tokens.append([])
        by_tokens[-1].append(index)

    def in_32s(order: list[int]) -> Job:
        batches = [order[start : start + 32] for start in range(0, len(order), 32)]
        return partial(jobs.embed_in_batches, Setup(model, False), sentences, batches)

    def with_map(threads: int | None = 1, is_new: bool = False) -> Job:
        return partial(jobs.embed_with_map, Setup(model, True, threads), sentences, is_new)

    cores = ort.usable_cores()
    tuned = partial(jobs.embed_in_batches, Setup(model, False, 1), sentences, by_tokens, cores)
    name, in_sorted = "`map`, against batches of 32", in_32s(by_length)
    yield _compared(f"{name} in order", in_32s(in_order), with_map(), rounds=2)
    yield _compared(f"{name} sorted by length", in_sorted, with_map())
    yield _compared(f"{name} sorted by length, a new batcher", in_sorted, with_map(is_new=True))
    yield _compared(f"{name} sorted by length, a default session", in_sorted, with_map(None))
    yield _compared("`map`, against sorted batches of 256 tokens on each core", tuned, with_map())
    yield _compared(f"peak memory, {name} sorted by length", in_sorted, with_map())

    int8 = pretrained.minilm_int8()
    mapped = partial(jobs.embed_with_map, Setup(int8, True, 1), sentences, False)
    plain = partial(jobs.embed_in_batches, Setup(int8, False), sentences)
    singly = partial(plain, [[index] for index in in_order])
    yield _compared("`map`, int8 MiniLM, against one sentence at a time", singly, mapped)
    # Its scales are taken from the whole batch, so plain batches give other values than single runs.
    yield _compared(
        "`map`, int8 MiniLM, against batches of 32 in order (only shapes are compared)",
        partial(_without_values, partial(plain, [*map(list, batched(in_order, 32, strict=False))])),
        partial(_without_values, mapped),
        rounds=2,
    )


def _without_values(job: Job) -> Figures:
    figures = job()
    return figures._replace(results=[vector.shape for vector in figures.results])


def _finding_out() -> Iterator[Workload]:
    for label, model in (
        ("MiniLM", pretrained.minilm()),
        ("PaddleOCR's image classifier", pretrained.text_direction_classifier()),
    ):
        yield Workload(
            f"finding out whether rows are independent, against one load: {label}",
            partial(_load_once, model),
            partial(_read_graph, model),
            unit="s",
            rounds=5,
        )


def _load_once(model: Path) -> Reading:
    start = time.perf_counter()
    session = onnxruntime.InferenceSession(model)
    return Reading(time.perf_counter() - start, [0] * len(session.get_outputs()))


def _read_graph(model: Path) -> Reading:
    """Its result is each output's batch axis."""
    session, start = ort.Session(model), time.perf_counter()
    axes = row_axes(runner_of(session).model, {info.name: 0 for info in session.inputs})
    return Reading(time.perf_counter() - start, list(axes.values()))


def many_clients(_: Path) -> Iterator[Workload]:
    """Many clients: short MiniLM queries from asyncio, for each query"""
    model, queries = pretrained.minilm(), _sentences(128, most=16) * 4

    def served(way: str, threads: int | None, clients: int) -> Job:
        setup, share = Setup(model, way == "Batcher", threads), queries[: 128 * clients]
        return partial(jobs.serve_text, setup, way, share, clients, ort.usable_cores())

    ours = served("Batcher", 1, 64)
    for rival, official in (
        ("`asyncio.to_thread`", served("to_thread", None, 64)),
        ("a one-thread run on each core", served("executor", 1, 64)),
        ("the `batched` package", served("batched", None, 64)),
    ):
        name = f"`Batcher`, 64 clients, against {rival}"
        yield _compared(name, official, ours)
        yield _compared(f"p99 latency, {name}", official, ours)
        yield _compared(f"peak memory, {name}", official, ours)

    name = "`Batcher`, one client, a default session, against `asyncio.to_thread`"
    official, ours = served("to_thread", None, 1), served("Batcher", None, 1)
    yield _compared(name, official, ours, rounds=9)
    yield _compared(f"p99 latency, {name}", official, ours, rounds=5)

    tiny, feeds = models.relus(1, "1,16"), [{"x0": floats(1, 16)} for _ in range(3200)]
    to_thread = partial(jobs.in_thread, partial(onnxruntime.InferenceSession(tiny).run, None))
    official = partial(jobs.serve, to_thread, feeds, 64)
    ours = partial(jobs.serve, ort.Session(tiny).run_async, feeds, 64)
    name = "`run_async`, small model, 64 clients, against `asyncio.to_thread`"
    yield _compared(name, official, ours, rounds=9)
    yield _compared(f"p99 latency, {name}", official, ours, rounds=5)


def other_models(_: Path) -> Iterator[Workload]:
    """The batcher on other models, against plain runs, with default sessions"""
    from skl2onnx import to_onnx
    from sklearn.ensemble import RandomForestClassifier

    query, *passages = _sentences(1, most=16) + _sentences(40, least=30)
    pairs = [jobs.text_feed([query + passage[1:]]) for passage in passages]
    yield from _against_plain_runs("a reranker (MiniLM with an untrained head)", _reranker(), pairs)

    images = [{"x": floats(1, 3, 48, 192)} for _ in range(200)]
    classifier = pretrained.text_direction_classifier().read_bytes()
    yield from _against_plain_runs("PaddleOCR's image classifier", classifier, images)

    rows = floats(2000, 20)
    forest = RandomForestClassifier(50, max_depth=8, random_state=0)
    model = to_onnx(forest.fit(rows, rows[:, :3].argmax(axis=1)), rows[:1]).SerializeToString()
    feeds = [{"X": row[None]} for row in rows]
    yield from _against_plain_runs("scikit-learn forest of 50 trees", model, feeds)
    yield from _finding_out()


def _against_plain_runs(label: str, model: bytes, feeds: list[Feed]) -> Iterator[Workload]:
    run: Callable[[Feed], Any] = partial(onnxruntime.InferenceSession(model).run, None)
    batcher = ort.Batcher(ort.Session(model), pad=0)
    yield Workload(
        f"`map`, {label}",
        lambda: Approximately(list(map(run, feeds))),
        lambda: Approximately(list(batcher.map(feeds))),
        calls=len(feeds),
        rounds=5,
        threaded=True,
    )
    official = partial(jobs.serve, partial(jobs.in_thread, run), feeds, 16)
    ours = partial(jobs.serve, batcher.run_async, feeds, 16)
    yield _compared(f"16 clients, {label}", official, ours, rounds=5)


def _reranker() -> bytes:
    """The shape of a cross-encoder: one score for each pair, from its first token's state."""
    model = onnx.load(pretrained.minilm())
    head = models.proto(
        """(float[N,L,384] last_hidden_state) => (float[batch_size,1] score) {
            first_state = Gather<axis=1>(last_hidden_state, first_place)
            score = MatMul(first_state, scoring_weights)
        }""",
        first_place=np.array(0),
        scoring_weights=floats(384, 1),
    ).graph
    model.graph.node.extend(head.node)
    model.graph.initializer.extend(head.initializer)
    model.graph.output[0].CopyFrom(head.output[0])
    return bytes(model.SerializeToString())
