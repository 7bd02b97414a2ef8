"""Workloads at a usual size and at ten times that, to show that time and memory stay linear."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx

import models
from bench.processes import in_new_processes
from bench.runs import floats, pair
from bench.timing import Workload


def ten_times_the_size(folder: Path) -> Iterator[Workload]:
    """Ten times the size"""
    for count in 100, 1000:
        yield pair(
            f"{count:,} inputs", models.relus(count), {f"x{i}": floats(1, 16) for i in range(count)}
        )
    jobs = {}
    for count in 100_000, 1_000_000:
        jobs[f"{count:,} strings"] = models.identity("string[N]"), ("strings", count)
    for size in 450_000_000, 4_500_000_000:
        jobs[f"a tensor of {size / 1e9} GB"] = models.identity("uint8[N]"), ("bytes", size)
    for size in 220_000_000, 2_200_000_000:
        jobs[f"a model of {size / 1e9} GB"] = _with_large_weights(folder, size), ("indices", 7)
    for name, (model, feed) in jobs.items():
        (folder / "model.onnx").write_bytes(model)
        yield from in_new_processes(name, folder / "model.onnx", feed, rounds=3)


def _with_large_weights(folder: Path, size: int) -> bytes:
    np.arange(size // 8).tofile(folder / f"{size}.bin")
    model = models.proto("(int64[N] x) => (int64[N] y) { y = Gather(w, x) }")
    weights = model.graph.initializer.add(
        name="w", data_type=onnx.TensorProto.INT64, dims=[size // 8]
    )
    weights.data_location = onnx.TensorProto.EXTERNAL
    weights.external_data.add(key="location", value=f"{size}.bin")
    return bytes(model.SerializeToString())
