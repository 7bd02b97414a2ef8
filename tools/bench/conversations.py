"""Many conversations or microphones at once, on `batcher.stream()`."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched, chain, islice
from pathlib import Path
from typing import Any

import numpy as np

import ort_cffi as ort

import pretrained
from bench import jobs
from bench.contest import Contest, Job, continuing
from bench.decoders import LONGEST_REPLY, Side, greedy, likeliest, load, prompts
from bench.generation import SMOLLM2, sides
from bench.jobs import Figures, Setup
from bench.timing import Workload

type Prompts = Sequence[list[int]]
type Steps = Iterator[list[int]]  # Each item has the next token of every conversation.
type Converse = Callable[[list[int]], AsyncIterator[int]]

_ENGINE_ROWS = 4


def conversations(_: Path) -> Iterator[Workload]:
    """Many conversations and microphones at once"""
    for label, find in SMOLLM2.items():
        yield from _eight(label, find())
        if "int4" in label:
            yield from _other_numbers(label, find())
            yield from _arrivals(label, find())
        load.cache_clear()
    yield from _microphones()


def _eight(label: str, folder: Path) -> Iterator[Workload]:
    ours, official, genai = sides(folder / "model.onnx")
    texts = prompts(folder, np.linspace(50, 200, 8, dtype=int).tolist())
    peers, count = _loops(texts, official, genai), 4
    if genai:
        peers["genai's `Engine`"] = _with_engines(genai, texts)
    if "int4" in label:
        peers["a plain loop on a thread for each"] = _on_threads(official, texts, count)
    yield from _for_each_token(f"{label}, a token in 8 conversations", ours, texts, peers, count, 5)


def _other_numbers(label: str, folder: Path) -> Iterator[Workload]:
    ours, official, genai = sides(folder / "model.onnx")
    one, two = prompts(folder, [100]), prompts(folder, [50, 200])
    alone = {"`session.stream()`": continuing(_in_turn(ours, one), 12)}
    contest = Contest(continuing(_blocking(ours, one[0]), 12), alone, rounds=9)
    yield from contest.rows(f"{label}, a token in 1 conversation")
    peers = _loops(two, official, genai)
    yield from _for_each_token(f"{label}, a token in 2 conversations", ours, two, peers, 8, 5)
    assert genai
    four = prompts(folder, [50, 100, 150, 200])
    peers = {"genai's `Engine`": _with_engine(genai, four)}
    yield from _for_each_token(f"{label}, a token in 4 conversations", ours, four, peers, 8, 5)
    many = prompts(folder, [25 + number % 10 for number in range(80)])
    peers = _loops(many, official, genai)
    yield from _for_each_token(f"{label}, a token in 80 conversations", ours, many, peers, 2, 3)


def _loops(texts: Prompts, official: Side, genai: Side | None) -> dict[str, Steps]:
    peers = {"a plain loop for each": _in_turn(official, texts)}
    return peers | ({"a genai generator for each": _in_turn(genai, texts)} if genai else {})


def _for_each_token(
    name: str, ours: Side, texts: Prompts, peers: dict[str, Steps], count: int, rounds: int
) -> Iterator[Workload]:
    """The prompts are read before the timing starts."""
    timed = partial(continuing, count=count, items=len(texts))
    theirs = {peer: timed(steps) for peer, steps in peers.items()}
    return Contest(timed(_batched(ours, texts, count)), theirs, rounds).rows(name)


def _in_turn(side: Side, texts: Prompts) -> Steps:
    return map(list, zip(*(greedy(side, text) for text in texts), strict=True))


def _on_threads(side: Side, texts: Prompts, count: int) -> Steps:
    """Each thread takes `count` tokens at its own pace."""
    loops = [greedy(side, text) for text in texts]
    yield list(map(next, loops))
    with ThreadPoolExecutor(len(loops)) as pool:
        while True:
            taken = pool.map(lambda loop: list(islice(loop, count)), loops)
            yield from map(list, zip(*taken, strict=True))


def _with_engines(side: Side, texts: Prompts) -> Steps:
    """On the CPU an engine serves four requests to their end before others, so there are several."""
    engines = [_with_engine(side, four) for four in batched(texts, _ENGINE_ROWS, strict=True)]
    return (list(chain(*tokens)) for tokens in zip(*engines, strict=True))


def _with_engine(side: Side, texts: Prompts) -> Steps:
    """It runs a fixed batch, so this is its best case: all start and end together."""
    import onnxruntime_genai as genai

    engine, options = genai.Engine(load(side)), genai.RequestOptions()
    options.set_max_session_tokens(max(map(len, texts)) + LONGEST_REPLY)
    requests = [engine.create_request(options=options) for _ in texts]
    for request, text in zip(requests, texts, strict=True):
        request.begin_turn(np.array(text, np.int32))
    events = engine.create_event_buffer(len(texts))
    while True:
        # A run that left a request out would fail here, and not pass for a quick one.
        tokens = {requests.index(event.request): event.token for event in engine.run(events)}
        yield [tokens[number] for number in range(len(texts))]


def _blocking(side: Side, prompt: list[int]) -> Steps:
    """One conversation, called as `session.stream()` is."""
    with ort.Batcher(load(side)) as batcher:
        stream, unread = batcher.stream(), prompt
        while True:
            yield (unread := [likeliest(stream.run({"input_ids": np.array([unread])})[0])])


async def _on_batcher(batcher: ort.Batcher, prompt: list[int]) -> AsyncIterator[int]:
    with batcher.stream() as stream:
        unread = prompt
        while True:
            (logits,) = await stream.run_async({"input_ids": np.array([unread])})
            unread = [likeliest(logits)]
            yield unread[0]


async def _with_to_thread(side: Side, prompt: list[int]) -> AsyncIterator[int]:
    loop = greedy(side, prompt)
    while True:
        yield await asyncio.to_thread(loop.__next__)


def _batched(side: Side, texts: Prompts, count: int) -> Steps:
    """A task for each conversation, which takes `count` tokens at its own pace, as in a service."""

    async def take(talk: AsyncIterator[int], number: int) -> list[int]:
        return [await anext(talk) for _ in range(number)]

    async def steps(number: int) -> Steps:
        taken = await asyncio.gather(*(take(talk, number) for talk in talks))
        return map(list, zip(*taken, strict=True))

    with ort.Batcher(load(side)) as batcher, asyncio.Runner() as runner:
        talks = [_on_batcher(batcher, text) for text in texts]
        yield from runner.run(steps(1))
        while True:
            yield from runner.run(steps(count))


def _arrivals(label: str, folder: Path) -> Iterator[Workload]:
    ours, official, genai = sides(folder / "model.onnx")
    assert genai
    random = np.random.default_rng(0)
    texts = prompts(folder, random.integers(50, 200, 10).tolist())
    serve = partial(_serve, texts, random.exponential(0.5, len(texts)).cumsum().tolist())

    def merged() -> Figures:
        with ort.Batcher(load(ours)) as batcher:
            return serve(partial(_on_batcher, batcher))

    def threaded(side: Side) -> Figures:
        load(side)
        return serve(partial(_with_to_thread, side))

    peers: dict[str, Job] = {
        "a plain loop in `asyncio.to_thread`": partial(threaded, official),
        "genai in `asyncio.to_thread`": partial(threaded, genai),
    }
    contest, name = Contest(merged, peers, rounds=3), f"{label}, two random arrivals a second"
    yield from contest.rows(f"{name}: a whole reply")
    yield from contest.rows(f"{name}: p99 between tokens", "p99")


def _serve(texts: Prompts, arrivals: list[float], converse: Converse) -> Figures:
    """The mean time from an arrival to the end of its reply of 48 tokens, with its prompt."""

    async def client(text: list[int], arrival: float) -> tuple[list[int], list[float]]:
        due = time.perf_counter() + arrival
        await asyncio.sleep(arrival)
        talk, tokens, times = converse(text), [], []
        for _ in range(48):
            tokens.append(await anext(talk))
            times.append(time.perf_counter() - due)
        return tokens, times

    async def clients() -> list[tuple[list[int], list[float]]]:
        return await asyncio.gather(*map(client, texts, arrivals))

    replies, times = zip(*asyncio.run(clients()), strict=True)
    whole = float(np.mean([each[-1] for each in times]))
    return Figures(whole, replies, float(np.percentile(np.diff(times), 99)))


def _microphones() -> Iterator[Workload]:
    """Both sides have one thread to a run, which suits so small a model."""
    model, rate = pretrained.silero_vad(), np.array(16000)
    audio = np.random.default_rng(0).normal(0, 0.2, (64, 30, 1, 576)).astype(np.float32)
    silence = np.zeros((2, 1, 128), np.float32)
    run = jobs.runner(Setup(model, False, threads=1))

    async def by_hand(chunks: Any) -> list[float]:
        state, heard = silence, []
        for chunk in chunks:
            speech, state = await jobs.in_thread(run, {"input": chunk, "state": state, "sr": rate})
            heard.append(speech.item())
        return heard

    async def streamed(chunks: Any) -> list[float]:
        with batcher.stream(initial={"state": silence}) as stream:
            feeds = ({"input": chunk, "sr": rate} for chunk in chunks)
            return [(await stream.run_async(feed))[0].item() for feed in feeds]

    def listen(microphone: Callable[[Any], Any]) -> Figures:
        figures = jobs.serve(microphone, list(audio), clients=len(audio))
        return figures._replace(seconds=figures.seconds / audio.shape[1])

    with ort.Batcher(jobs.load(Setup(model, True, threads=1))) as batcher:
        peers: dict[str, Job] = {"`asyncio.to_thread`": partial(listen, by_hand)}
        agree: Any = partial(np.allclose, atol=1e-4)
        contest = Contest(partial(listen, streamed), peers, 5, agree)
        yield from contest.rows("Silero VAD, a chunk of 64 microphones")
