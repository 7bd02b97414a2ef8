"""One measurement in a new process: probe.py MEASUREMENT (official | ours) [ARGUMENT ...]

It prints a figure, and then a result that both sides must agree on. Each side is imported only
where it is measured.
"""

import ctypes
import io
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

Feed = Mapping[str, object]
Run = Callable[[Feed], Sequence[np.ndarray[Any, Any]]]


def make_feed(kind: str, size: int) -> Feed:
    match kind:
        case "matrix":
            return {"X": np.ones((size, 2), np.float32)}
        case "tokens":
            return _tokens(1, size)
        case "strings":
            return {"x": np.array([f"word {index}" for index in range(size)], object)}
        case "bytes":
            return {"x": np.ones(size, np.uint8)}
        case "prompt":  # For SmolLM2-135M, from onnxruntime-genai's builder.
            names = (f"past_key_values.{n}.{part}" for n in range(30) for part in ("key", "value"))
            cache = dict.fromkeys(names, np.zeros((1, 3, 0, 64), np.float32))
            ones = np.ones((1, size), np.int64)
            return {"input_ids": ones, "attention_mask": ones, **cache}
    raise ValueError(f"There is no feed {kind!r}.")


def _tokens(rows: int, length: int) -> Feed:
    names = "input_ids", "attention_mask", "token_type_ids"
    return dict.fromkeys(names, np.ones((rows, length), np.int64))


def load(side: str, model: str, count: int = 1, sharing: str = "nothing") -> list[Run]:
    """The `run` of each new session. Ours may share "weights", or "weights and arena"."""
    if side == "official":
        import onnxruntime

        return [partial(onnxruntime.InferenceSession(model).run, None) for _ in range(count)]

    import ort_cffi as ort

    options: ort.SessionOptions = {}
    if "weights" in sharing:
        options["weights"] = ort.SharedWeights(model)
    if "arena" in sharing:
        options["arena"] = "shared"
    return [ort.Session(model, **options).run for _ in range(count)]


def megabytes(field: str) -> float:
    with open("/proc/self/status") as status:
        [line] = (line for line in status if line.startswith(f"{field}:"))
    return int(line.split()[1]) / 1024


def first_result(side: str, figure: str, model: str, kind: str, size: str) -> None:
    """`figure` is "time", for the clock's reading at the result, or "memory", for its peak."""
    [run] = load(side, model)
    output = run(make_feed(kind, int(size)))[0]
    reading = time.perf_counter() if figure == "time" else megabytes("VmHWM")
    print(reading, output.shape, output.flat[-1])


def inspection(side: str, model: str) -> None:
    if side == "official":
        import onnxruntime

        onnxruntime.InferenceSession(model).get_inputs()
    else:
        from ort_cffi.cli import main

        sys.stdout = io.StringIO()
        main([model])
    print(time.perf_counter(), file=sys.__stdout__)


def four_sessions(side: str, model: str, sharing: str) -> None:
    runs = load(side, model, 4, sharing)
    sums = [run(_tokens(8, 256))[0].sum() for run in runs]
    ctypes.CDLL(None).malloc_trim(0)
    print(megabytes("VmRSS"), *sums)


MEASUREMENTS: dict[str, Callable[..., None]] = {
    "first_result": first_result,
    "inspection": inspection,
    "four_sessions": four_sessions,
}

if __name__ == "__main__":
    MEASUREMENTS[sys.argv[1]](*sys.argv[2:])
