"""Workloads that show what idle worker threads cost."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import pretrained
from bench.job_process import in_processes
from bench.jobs import Feed, Setup, flat_out, paced
from bench.runs import RANDOM, floats, minilm_feed, pair
from bench.timing import Reading, Workload


def idle_workers(_: Path) -> Iterator[Workload]:
    """Idle workers, with our default settings"""
    silero, minilm = pretrained.silero_vad(), pretrained.minilm()
    audio = {"input": floats(1, 576), "state": floats(2, 1, 128), "sr": np.array(16000)}
    query = minilm_feed(1, 16)
    for label, model, feed, interval, threads in (
        ("Silero VAD in real time", silero, audio, 0.032, 1),
        ("a MiniLM query every 50 ms", minilm, query, 0.05, None),
    ):
        cpu_time = partial(_cpu_time, feed, interval)
        ours = partial(cpu_time, Setup(model, True))
        official = partial(cpu_time, Setup(model, False))
        tuned = partial(cpu_time, Setup(model, False, threads, spinning=False))
        name = f"CPU time, {label}"
        yield Workload(name, official, ours, unit="s", rounds=3)
        name += f", against {'one thread' if threads else 'spinning turned off'}"
        yield Workload(name, tuned, ours, unit="s", rounds=3)

    # Scales of zero turn Piper's noise off, so that each run has the same length.
    phonemes = {
        "input": RANDOM.integers(1, 100, (1, 40)),
        "input_lengths": np.array([40]),
        "scales": np.array([0, 1, 0], np.float32),
    }
    image = {"gpu_0/data_0": floats(1, 3, 224, 224)}
    for label, model, feed in (
        ("Silero VAD", silero, audio),
        ("MiniLM", minilm, query),
        ("ResNet-50 (onnx's, with constant weights)", pretrained.light_resnet50(), image),
        ("Piper voice", pretrained.piper_voice(), phonemes),
    ):
        name = f"back to back, {label}"
        yield pair(name, model.read_bytes(), feed, with_c=False, threaded=True)

    ours = partial(_four_processes, query, Setup(minilm, True))
    name = "four processes of MiniLM"
    official = partial(_four_processes, query, Setup(minilm, False))
    yield Workload(name, official, ours, unit="s", rounds=3)
    tuned = partial(_four_processes, query, Setup(minilm, False, threads=1))
    yield Workload(f"{name}, against one thread each", tuned, ours, unit="s", rounds=3)


def _cpu_time(feed: Feed, interval: float, setup: Setup) -> Reading:
    [figures] = in_processes(1, paced, setup, feed, interval, round(1 / interval))
    return Reading(figures.seconds, figures.results)


def _four_processes(feed: Feed, setup: Setup) -> Reading:
    every = in_processes(4, flat_out, setup, feed, 1.0)
    return Reading(1 / sum(1 / figures.seconds for figures in every), every[0].results)
