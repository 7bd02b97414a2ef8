"""Workloads of loading, and of whole processes."""

import compileall
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime

import ort_cffi as ort

import models
import pretrained
from bench.timing import Workload

_OFFICIAL = (
    "import onnxruntime as o; load = o.InferenceSession; run = lambda s, feed: s.run(None, feed)"
)
_OURS = "import ort_cffi as o; load = o.Session; run = lambda s, feed: s.run(feed)"
_MEGABYTES = "int(open('/proc/self/status').read().split('{}:')[1].split()[0]) / 1024"
_MINILM_FEED = (
    "dict.fromkeys(['input_ids', 'attention_mask', 'token_type_ids'], np.ones((1, 16), 'i8'))"
)


def loading(folder: Path) -> Iterator[Workload]:
    """Loading, against making an official session"""
    (folder / "small.onnx").write_bytes(models.relus(1))
    for name, path, cache_target, inspect_target in (
        ("small model", folder / "small.onnx", None, None),
        ("MiniLM", pretrained.minilm(), 3, 2),
        ("Piper voice", pretrained.piper_voice(), 4, 5),
    ):
        official = partial(_input_names, onnxruntime.InferenceSession, path)
        ways: list[tuple[str, Any, float | None]] = [
            ("`Session`", ort.Session, None),
            ("`cache_dir=`", partial(ort.Session, cache_dir=folder), cache_target),
            ("`inspect_model`", ort.inspect_model, inspect_target),
        ]
        for way, load, target in ways:
            ours = partial(_input_names, load, path)
            yield Workload(
                f"{way}, {name}",
                official,
                ours,
                target,
                rounds=9,
                headline=(way, name) == ("`cache_dir=`", "Piper voice"),
            )


def _input_names(load: Callable[[Path], Any], path: Path) -> list[str]:
    loaded = load(path)
    return [each.name for each in getattr(loaded, "inputs", None) or loaded.get_inputs()]


def _python(code: str) -> list[str]:
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()


def _reported(code: str) -> tuple[float, list[str]]:
    """The code prints a figure and then its result."""
    figure, *result = _python(code)
    return float(figure), result


def _wall_clock(code: str) -> tuple[float, list[str]]:
    start = time.perf_counter()
    finished, *result = _python(code)
    return float(finished) - start, result


def _both(
    name: str,
    measure: Callable[[str], Any],
    code: str,
    unit: str,
    target: float | None,
    **settings: Any,
) -> Workload:
    official, ours = (partial(measure, code.replace("IMPORT", side)) for side in (_OFFICIAL, _OURS))
    return Workload(name, official, ours, target, unit=unit, **settings)


def in_new_processes(
    label: str, model: Path, feed: str, target: float | None = None, rounds: int = 21
) -> Iterator[Workload]:
    """`feed` is code."""
    first_run = (
        f"import numpy as np, time; IMPORT; s = load({str(model)!r}); y = run(s, {feed})[0]; "
    )
    for name, measure, figure, unit in (
        ("time to the first result", _wall_clock, "time.perf_counter()", "s"),
        ("peak memory", _reported, _MEGABYTES.format("VmHWM"), "MB"),
    ):
        code = f"{first_run}print({figure}, y.shape, y.flat[-1])"
        yield _both(
            f"{name}, {label}", measure, code, unit, target, rounds=rounds if unit == "s" else 1
        )


def new_processes(_: Path) -> Iterator[Workload]:
    """New processes"""
    # As pip does when it installs, and as it has done for the official package.
    compileall.compile_dir(Path(ort.__file__).parent, quiet=1)
    timed_import = "import numpy, time; start = time.perf_counter(); IMPORT; print(time.perf_counter() - start)"
    yield _both("import, beyond numpy's", _reported, timed_import, "s", 2, headline=True)
    minilm = str(pretrained.minilm())
    yield from in_new_processes(
        "small model", pretrained.bundled("mul_1.onnx"), "{'X': np.ones((3, 2), 'f')}", 1
    )
    yield from in_new_processes("MiniLM", pretrained.minilm(), _MINILM_FEED, 1)

    command = (
        "import io, sys, time; sys.stdout = io.TextIOWrapper(io.BytesIO()); "
        f"from ort_cffi.cli import main; main([{minilm!r}]); "
        "print(time.perf_counter(), file=sys.__stdout__)"
    )
    script = f"import time; {_OFFICIAL}; load({minilm!r}).get_inputs(); print(time.perf_counter())"
    yield Workload(
        "`ort-inspect` on MiniLM, against a script",
        partial(_wall_clock, script),
        partial(_wall_clock, command),
        unit="s",
        rounds=9,
    )

    four = (
        f"import ctypes, numpy as np; IMPORT; options = OPTIONS; "
        f"every = [load({minilm!r}, **options) for _ in range(4)]; "
        f"y = [run(s, {_MINILM_FEED.replace('(1, 16)', '(8, 256)')})[0].sum() for s in every]; "
        f"ctypes.CDLL(None).malloc_trim(0); print({_MEGABYTES.format('VmRSS')}, *y)"
    )
    official = partial(_reported, four.replace("IMPORT", _OFFICIAL).replace("OPTIONS", "{}"))
    for label, options in {
        "nothing shared": "{}",
        "`weights=`": f"dict(weights=o.SharedWeights({minilm!r}))",
        '`weights=` and `arena="shared"`': f"dict(weights=o.SharedWeights({minilm!r}), arena='shared')",
    }.items():
        ours = partial(_reported, four.replace("IMPORT", _OURS).replace("OPTIONS", options))
        yield Workload(
            f"memory of four MiniLM sessions, {label}", official, ours, unit="MB", rounds=1
        )
