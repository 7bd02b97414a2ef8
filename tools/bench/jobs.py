"""Whole jobs on real models, for either package, in this process or in one of their own.

Each job imports only the package that it uses, so that a process's memory and CPU time are fair.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Feed = dict[str, Any]
Run = Callable[[Feed], Any]


class Setup(NamedTuple):
    """A model, and how one side loads it."""

    model: Path
    is_ours: bool
    threads: int | None = None
    spinning: bool = True  # For the official package.


class Figures(NamedTuple):
    seconds: float  # For each item of the job.
    results: Any
    p99: float = 0.0
    megabytes: float = 0.0  # The process's peak, if the job had one of its own.


@cache
def load(setup: Setup) -> Any:
    if setup.is_ours:
        import ort_cffi

        return ort_cffi.Session(setup.model, threads=setup.threads)
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = setup.threads or 0
    if not setup.spinning:
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(setup.model, options)


def runner(setup: Setup) -> Run:
    session = load(setup)
    run: Run = session.run if setup.is_ours else partial(session.run, None)
    return run


def new_batcher(setup: Setup) -> Any:
    import ort_cffi

    return ort_cffi.Batcher(load(setup), pad=0)


# A service keeps its batcher, with what that has learnt and checked.
lasting_batcher = cache(new_batcher)


def paced(setup: Setup, feed: Feed, interval: float, count: int) -> Figures:
    """The process's CPU time for a run, when one is due at each interval."""
    run = runner(setup)
    for _ in range(5):
        outputs = run(feed)
    time.sleep(0.2)
    start, cpu_start = time.perf_counter(), time.process_time()
    for number in range(1, count + 1):
        outputs = run(feed)
        time.sleep(max(0, start + number * interval - time.perf_counter()))
    return Figures((time.process_time() - cpu_start) / count, list(outputs))


def flat_out(setup: Setup, feed: Feed, seconds: float) -> Figures:
    run = runner(setup)
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        outputs = run(feed)
        count += 1
    return Figures(elapsed / count, list(outputs))


def text_feed(sentences: Sequence[Sequence[int]]) -> Feed:
    """Sentences' tokens, padded to the longest."""
    ids = np.zeros((len(sentences), max(map(len, sentences))), np.int64)
    for row, tokens in zip(ids, sentences, strict=True):
        row[: len(tokens)] = tokens
    return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": np.zeros_like(ids)}


def embed_padded(run: Run, sentences: list[list[int]]) -> list[Any]:
    (states,) = run(text_feed(sentences))
    return [row[: len(tokens)].mean(axis=0) for row, tokens in zip(states, sentences, strict=True)]


def embed_in_batches(
    setup: Setup, sentences: list[list[int]], batches: list[list[int]], workers: int = 1
) -> Figures:
    """`batches` holds the indices of each batch's sentences."""
    embed, start = partial(embed_padded, runner(setup)), time.perf_counter()
    vectors: dict[int, Any] = {}
    with ThreadPoolExecutor(workers) as pool:
        texts = ([sentences[index] for index in batch] for batch in batches)
        for batch, results in zip(batches, pool.map(embed, texts), strict=True):
            vectors.update(zip(batch, results, strict=True))
    seconds = (time.perf_counter() - start) / len(sentences)
    return Figures(seconds, [vectors[index] for index in range(len(sentences))])


def embed_with_map(setup: Setup, sentences: list[list[int]], is_new: bool) -> Figures:
    """A new batcher has yet to find its batch size, and to make its first checks."""
    batcher = new_batcher(setup) if is_new else lasting_batcher(setup)
    start = time.perf_counter()
    results = batcher.map(text_feed([tokens]) for tokens in sentences)
    vectors = [states[0].mean(axis=0) for (states,) in results]
    return Figures((time.perf_counter() - start) / len(sentences), vectors)


def in_thread(run: Run, feed: Feed) -> Awaitable[Any]:
    return asyncio.to_thread(run, feed)


def serve(ask: Callable[[Any], Awaitable[Any]], queries: Sequence[Any], clients: int) -> Figures:
    """Each client sends its next query as soon as it has the answer to its last."""
    answers, latencies = [None] * len(queries), []
    unasked = iter(enumerate(queries))

    async def client() -> None:
        for index, query in unasked:
            start = time.perf_counter()
            answers[index] = await ask(query)
            latencies.append(time.perf_counter() - start)

    async def all_clients() -> float:
        start = time.perf_counter()
        await asyncio.gather(*(client() for _ in range(clients)))
        return time.perf_counter() - start

    seconds = asyncio.run(all_clients()) / len(queries)
    return Figures(seconds, answers, float(np.percentile(latencies, 99)))


def serve_text(
    setup: Setup, way: str, queries: list[list[int]], clients: int, workers: int = 1
) -> Figures:
    """`way` is "Batcher", "to_thread", "executor" (of `workers` threads) or "batched"."""
    run, pool = runner(setup), ThreadPoolExecutor(workers)
    submit: Callable[[Feed], Awaitable[Any]]
    if way == "batched":
        import batched

        def embed_all(sentences: list[list[int]]) -> list[Any]:
            return embed_padded(run, sentences)

        # It would take a list for many queries.
        return serve(batched.aio.dynamically(embed_all), list(map(np.array, queries)), clients)
    if way == "Batcher":
        submit = lasting_batcher(setup).run_async
    elif way == "to_thread":
        submit = partial(in_thread, run)
    else:

        def submit(feed: Feed) -> Awaitable[Any]:
            return asyncio.get_running_loop().run_in_executor(pool, run, feed)

    async def ask(tokens: list[int]) -> Any:
        (states,) = await submit(text_feed([tokens]))
        return states[0].mean(axis=0)

    with pool:
        return serve(ask, queries, clients)
