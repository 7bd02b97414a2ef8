"""Workloads of plain tensors."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import onnxruntime
from numpy.typing import NDArray

import ort_cffi as ort
from ort_cffi import compat

import models
import pretrained
from bench.c_loop import c_loop
from bench.timing import Settings, Workload

Feed = dict[str, Any]
RANDOM = np.random.default_rng(0)


def floats(*shape: int) -> NDArray[np.float32]:
    """Random numbers of this shape."""
    return RANDOM.standard_normal(shape, np.float32)


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "1,000 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def pair(
    name: str, model: bytes, feed: Feed, with_c: bool = True, **settings: Unpack[Settings]
) -> Workload:
    """`run` against the official `run`, both with default settings."""
    theirs = onnxruntime.InferenceSession(model)
    ours = ort.Session(model)
    floor = c_loop(model, feed, [info.name for info in ours.outputs]) if with_c else None
    return Workload(name, lambda: theirs.run(None, feed), lambda: ours.run(feed), floor, **settings)


def in_turn(
    name: str, model: bytes, feeds: Sequence[Feed], **settings: Unpack[Settings]
) -> Workload:
    """Like `pair`, but it goes round several feeds."""
    theirs = onnxruntime.InferenceSession(model)
    ours = ort.Session(model)

    def official() -> object:
        for feed in feeds:
            outputs = theirs.run(None, feed)
        return outputs

    def own() -> object:
        for feed in feeds:
            outputs = ours.run(feed)
        return outputs

    return Workload(name, official, own, calls=len(feeds), **settings)


def interfaces(label: str, model: bytes, feed: Feed, threaded: bool = False) -> Iterator[Workload]:
    """`run`, the call form and `compat`, each against the official `run`."""
    run = pair(f"`run`, {label}", model, feed, threaded=threaded)
    yield run
    session = ort.Session(model)
    adapter = compat.InferenceSession(model)
    inputs = tuple(feed.values())
    yield Workload(f"call form, {label}", run.official, lambda: session(*inputs), threaded=threaded)
    yield Workload(
        f"`compat`, {label}", run.official, lambda: adapter.run(None, feed), threaded=threaded
    )


def small_models(_: Path) -> Iterator[Workload]:
    """Small models: n Relu nodes, each on 16 floats a row"""
    for count in 1, 4, 32:
        label = counted(count, "tensor")
        feeds = [{f"x{i}": floats(rows, 16) for i in range(count)} for rows in range(1, 33)]
        yield from interfaces(label, models.relus(count, "1,16"), feeds[0])
        yield in_turn(f"`run`, {label}, batch cycles 1 to 32", models.relus(count), feeds)
        yield from _bound(label, models.relus(count, "1,16"), feeds[0])
        # More shapes than the binding keeps, so each run takes the general path.
        shapes = [shape for shape in np.ndindex(*[6] * 5) if np.prod(np.add(shape, 1)) <= 512]
        arrays = [floats(*np.add(shapes[index], 1)) for index in RANDOM.permutation(len(shapes))]
        feeds = [{f"x{i}": array for i in range(count)} for array in arrays]
        any_shape = models.relus(count, dims="A,B,C,D,E")
        yield in_turn(f"`run`, {label}, {len(feeds):,} shapes in turn", any_shape, feeds, rounds=9)


def _bound(label: str, model: bytes, feed: Feed) -> Iterator[Workload]:
    theirs = onnxruntime.InferenceSession(model)
    binding = ort.Session(model).bind(feed)
    views = list(binding.outputs.values())
    their_views = [np.empty_like(x) for x in feed.values()]
    their_binding = theirs.io_binding()
    for (name, array), view in zip(feed.items(), their_views, strict=True):
        their_binding.bind_cpu_input(name, array)
        their_binding.bind_output(
            f"y{name[1:]}", "cpu", 0, np.float32, view.shape, view.ctypes.data
        )

    def ours() -> object:
        binding.run()
        return views

    def official_bound() -> object:
        theirs.run_with_iobinding(their_binding)
        return their_views

    yield Workload(f"`bind`, {label}", lambda: theirs.run(None, feed), ours)
    yield Workload(f"`bind` against `run_with_iobinding`, {label}", official_bound, ours)


def tensor_sizes(_: Path) -> Iterator[Workload]:
    """One Relu node on a larger tensor"""
    for label, rows in ("4 KB", 64), ("64 KB", 1024), ("1 MB", 2**14), ("32 MB", 2**19):
        yield from interfaces(
            label, models.relus(1), {"x0": floats(rows, 16)}, threaded=rows > 1024
        )


def minilm_feed(batch: int, length: int) -> Feed:
    """Random tokens, with no padding."""
    ids = RANDOM.integers(1000, 20000, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def real_models(_: Path) -> Iterator[Workload]:
    """Real models"""
    from skl2onnx import to_onnx
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.linear_model import LogisticRegression, Ridge

    rows = floats(1000, 20)
    labels = rows[:, :3].argmax(axis=1)
    estimators = {
        "ridge regression": Ridge(),
        "logistic regression": LogisticRegression(),
        "forest of 50 trees": RandomForestClassifier(50, max_depth=8, random_state=0),
    }
    for name, estimator in estimators.items():
        model = to_onnx(estimator.fit(rows, labels), rows[:1]).SerializeToString()
        yield pair(f"scikit-learn {name}, 1 row", model, {"X": rows[:1]})
        yield pair(f"scikit-learn {name}, 1,000 rows", model, {"X": rows}, threaded=True)
    scores = to_onnx(estimator, rows[:1], options={"zipmap": False}).SerializeToString()
    yield pair("the same forest with no ZipMap", scores, {"X": rows}, threaded=True)
    yield pair(
        "policy network, 24-64-64-4",
        models.perceptron(24, 64, 64, 4).SerializeToString(),
        {"h0": floats(1, 24)},
    )
    audio = {"input": floats(1, 576), "state": floats(2, 1, 128), "sr": np.array(16000)}
    yield pair("Silero VAD, 1 chunk", pretrained.silero_vad().read_bytes(), audio, threaded=True)
    for batch, length in (1, 16), (8, 128):
        yield pair(
            f"MiniLM, {batch} x {length} tokens",
            pretrained.minilm().read_bytes(),
            minilm_feed(batch, length),
            threaded=True,
            rounds=41,
        )
    # Scales of zero turn its noise off, so that each run has the same length.
    phonemes = {
        "input": RANDOM.integers(1, 100, (1, 40)),
        "input_lengths": np.array([40]),
        "scales": np.array([0, 1, 0], np.float32),
    }
    yield pair(
        "Piper voice, 40 phonemes",
        pretrained.piper_voice().read_bytes(),
        phonemes,
        threaded=True,
        rounds=41,
    )


def _in_two_threads(
    pool: ThreadPoolExecutor, run: Callable[[], object], count: int
) -> Callable[[], object]:
    def repeat(_: int) -> object:
        for _ in range(count):
            outputs = run()
        return outputs

    return lambda: list(pool.map(repeat, range(2)))


def threads(_: Path) -> Iterator[Workload]:
    """Threads, with default settings"""
    minilm = pretrained.minilm().read_bytes()
    feed = minilm_feed(1, 16)
    with ThreadPoolExecutor(2) as pool:
        small = pair("small model", models.relus(1, "1,16"), {"x0": floats(1, 16)}, with_c=False)
        for one, count in (small, 5000), (pair("MiniLM", minilm, feed, with_c=False), 10):
            yield Workload(
                f"{one.name}, two threads at once",
                _in_two_threads(pool, one.official, count),
                _in_two_threads(pool, one.ours, count),
                calls=2 * count,
                threaded=True,
            )
    three = [pair("", minilm, feed, with_c=False) for _ in range(3)]
    yield Workload(
        "three MiniLM sessions in turn",
        lambda: [one.official() for one in three],
        lambda: [one.ours() for one in three],
        calls=3,
        threaded=True,
    )
    yield _asynchronous("small model", models.relus(1, "1,16"), {"x0": floats(1, 16)}, 200)
    yield _asynchronous("MiniLM", minilm, feed, 5)


def _asynchronous(label: str, model: bytes, feed: Feed, count: int) -> Workload:
    theirs = onnxruntime.InferenceSession(model)
    ours = ort.Session(model)
    loop = asyncio.new_event_loop()

    def official() -> asyncio.Future[object]:
        done = loop.create_future()
        theirs.run_async(
            None,
            feed,
            lambda outputs, *_: loop.call_soon_threadsafe(done.set_result, outputs),
            None,
        )
        return done

    async def repeat(run: Callable[[], Awaitable[object]]) -> object:
        return [await run() for _ in range(count)]

    return Workload(
        f"`run_async`, {label}",
        lambda: loop.run_until_complete(repeat(official)),
        lambda: loop.run_until_complete(repeat(lambda: ours.run_async(feed))),
        calls=count,
        threaded=True,
    )
