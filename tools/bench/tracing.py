"""Workloads that find a model's first NaN, on graphs of two sizes to show that time stays linear."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import ort_cffi as ort

import models
import pretrained
from bench.jobs import Feed
from bench.runs import minilm_feed
from bench.timing import Reading, Workload


def first_nan(_: Path) -> Iterator[Workload]:
    """Finding the first NaN, against a script that holds every value at once"""
    jobs = {"MiniLM": (pretrained.minilm().read_bytes(), minilm_feed(1, 128))}
    for count in 10_000, 100_000:
        jobs[f"{count:,} nodes"] = _chain(count), {"v0": np.ones(16, np.float32)}
    for name, job in jobs.items():
        official, ours = (partial(_timed, find, *job) for find in (_by_script, _by_trace))
        yield Workload(f"`trace`, {name}", official, ours, rounds=1, unit="s")


def _chain(count: int) -> bytes:
    """Its last node gives NaN."""
    operators = ["Sin"] * (count - 2) + ["Neg", "Sqrt"]
    nodes = " ".join(f"v{at + 1} = {operator}(v{at})" for at, operator in enumerate(operators))
    return models.build(f"(float[N] v0) => (float[N] v{count}) {{ {nodes} }}")


def _timed(find: Callable[[bytes, Feed], str | None], model: bytes, feed: Feed) -> Reading:
    start = time.perf_counter()
    name = find(model, feed)
    return Reading(time.perf_counter() - start, name)


def _by_trace(model: bytes, feed: Feed) -> str | None:
    row = ort.trace(model, feed).first_nan
    return row.name if row else None


def _by_script(model: bytes, feed: Feed) -> str | None:
    proto = onnx.load_from_string(model)
    names: list[str] = [name for node in proto.graph.node for name in node.output]
    del proto.graph.output[:]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    values = onnxruntime.InferenceSession(proto.SerializeToString(), options).run(names, feed)
    pairs = zip(names, values, strict=True)
    return next((name for name, value in pairs if np.isnan(value).any()), None)
