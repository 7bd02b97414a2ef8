"""Workloads at a usual size and at ten times that, to show that time and memory stay linear.

The large models are real ones.
"""

from collections.abc import Iterator
from pathlib import Path

import models
import pretrained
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
    for name, (model, feed) in jobs.items():
        (folder / "model.onnx").write_bytes(model)
        yield from in_new_processes(name, folder / "model.onnx", feed, rounds=3)
    for name, find in (
        ("SmolLM2 in int4 (86 MB)", pretrained.smollm2_int4_folder),
        ("SmolLM2 in float32 (540 MB)", pretrained.smollm2_float32_folder),
    ):
        yield from in_new_processes(name, find() / "model.onnx", ("prompt", 8), rounds=9)
