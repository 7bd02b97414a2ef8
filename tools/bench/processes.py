"""Workloads of loading, and of whole processes."""

import compileall
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import onnxruntime

import ort_cffi as ort

import models
import pretrained
from bench.timing import Reading, Workload

_PROBE = Path(__file__).with_name("probe.py")


def loading(folder: Path) -> Iterator[Workload]:
    """Loading, against making an official session"""
    (folder / "small.onnx").write_bytes(models.relus(1))
    for name, path in (
        ("small model", folder / "small.onnx"),
        ("MiniLM", pretrained.minilm()),
        ("Piper voice", pretrained.piper_voice()),
    ):
        official = partial(_official_input_names, path)
        ways: list[tuple[str, Callable[[Path], ort.Session | ort.ModelInfo]]] = [
            ("`Session`", ort.Session),
            ("`cache_dir=`", partial(ort.Session, cache_dir=folder)),
            ("`inspect_model`", ort.inspect_model),
        ]
        for way, load in ways:
            ours = partial(_input_names, load, path)
            yield Workload(f"{way}, {name}", official, ours, rounds=9)


def _official_input_names(path: Path) -> list[str]:
    return [each.name for each in onnxruntime.InferenceSession(path).get_inputs()]


def _input_names(load: Callable[[Path], ort.Session | ort.ModelInfo], path: Path) -> list[str]:
    return [each.name for each in load(path).inputs]


def _reported(*arguments: object) -> Reading:
    """What probe.py prints for these arguments."""
    command = [sys.executable, str(_PROBE), *map(str, arguments)]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    figure, *result = printed.split()
    return Reading(float(figure), result)


def _wall_clock(*arguments: object) -> Reading:
    """The time from starting the probe to the reading of the clock that it prints."""
    start = time.perf_counter()
    finished, result = _reported(*arguments)
    return Reading(finished - start, result)


def _sides(
    read: Callable[..., Reading], measurement: str, *arguments: object
) -> tuple[Callable[[], Reading], Callable[[], Reading]]:
    """The official side and ours."""
    official = partial(read, measurement, "official", *arguments)
    return official, partial(read, measurement, "ours", *arguments)


def in_new_processes(
    label: str, model: Path, feed: tuple[str, int], rounds: int = 21
) -> Iterator[Workload]:
    """The time and the memory that a first result takes. `feed` is for `probe.make_feed`."""
    sides = _sides(_wall_clock, "first_result", "time", model, *feed)
    yield Workload(f"time to the first result, {label}", *sides, unit="s", rounds=rounds)
    sides = _sides(_reported, "first_result", "memory", model, *feed)
    yield Workload(f"peak memory, {label}", *sides, unit="MB", rounds=1)


def new_processes(_: Path) -> Iterator[Workload]:
    """New processes"""
    # As pip does when it installs, and as it has done for the official package.
    compileall.compile_dir(Path(ort.__file__).parent, quiet=1)
    minilm = pretrained.minilm()
    yield from in_new_processes("small model", pretrained.bundled("mul_1.onnx"), ("matrix", 3))
    yield from in_new_processes("MiniLM", minilm, ("tokens", 16))
    sides = _sides(_wall_clock, "inspection", minilm)
    yield Workload("`ort-inspect` on MiniLM, against a script", *sides, unit="s", rounds=9)

    for label, sharing in (
        ("nothing shared", "nothing"),
        ("`weights=`", "weights"),
        ('`weights=` and `arena="shared"`', "weights and arena"),
    ):
        sides = _sides(_reported, "four_sessions", minilm, sharing)
        yield Workload(f"memory of four MiniLM sessions, {label}", *sides, unit="MB", rounds=1)
