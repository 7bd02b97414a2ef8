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
        jobs[f"{count:,} strings"] = (
            models.identity("string[N]"),
            f"np.array([f'word {{i}}' for i in range({count})], object)",
        )
    for size in 450_000_000, 4_500_000_000:
        jobs[f"a tensor of {size / 1e9} GB"] = models.identity("uint8[N]"), f"np.ones({size}, 'u1')"
    for size in 220_000_000, 2_200_000_000:
        jobs[f"a model of {size / 1e9} GB"] = _with_large_weights(folder, size), "np.array([7, -1])"
    for name, (model, source) in jobs.items():
        (folder / "model.onnx").write_bytes(model)
        yield from in_new_processes(name, folder / "model.onnx", f"{{'x': {source}}}", rounds=3)


def _with_large_weights(folder: Path, size: int) -> bytes:
    np.arange(size // 8).tofile(folder / f"{size}.bin")
    model = models.proto("(int64[N] x) => (int64[N] y) { y = Gather(w, x) }")
    weights = model.graph.initializer.add(
        name="w", data_type=onnx.TensorProto.INT64, dims=[size // 8]
    )
    weights.data_location = onnx.TensorProto.EXTERNAL
    weights.external_data.add(key="location", value=f"{size}.bin")
    return bytes(model.SerializeToString())
