"""Run the onnx package's operator cases through us and the official package, and compare.

Fails if the official package passes a case that we do not, or if one fails because of the binding.
"""

import argparse
import ctypes
import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import ort_cffi as ort

# More than it takes for repeating shapes to get the fast path.
RUNS = 12

PASSES = "passes in both"
ONLY_OURS = "passes only in ort_cffi"
REFUSED = "the runtime cannot load the model"
FAILS = "the runtime fails the run"
DIFFERS = "the runtime's result differs from the reference"
BINDING = "fails because of the binding"
VERDICTS = PASSES, ONLY_OURS, REFUSED, FAILS, DIFFERS, BINDING


def as_python(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def matches(actual: Any, expected: Any, rtol: float, atol: float) -> bool:
    if isinstance(expected, list):
        same_length = isinstance(actual, list) and len(actual) == len(expected)
        return same_length and all(
            matches(*pair, rtol, atol) for pair in zip(actual, expected, strict=True)
        )
    if expected is None or actual is None:
        return actual is expected
    expected = np.asarray(expected)
    if expected.dtype.kind in "OU":
        return bool(actual.tolist() == expected.tolist())
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return False
    if "float" not in expected.dtype.name:
        return bool(actual.tobytes() == expected.tobytes())
    wide = actual.astype(np.float64), expected.astype(np.float64)
    return np.allclose(*wide, rtol=rtol, atol=atol, equal_nan=True)


def attempt(action: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return action(*arguments)
    except Exception as error:
        return error


def runtimes_own_bytes(model: onnx.ModelProto, feed: dict[str, Any]) -> list[bytes]:
    """The outputs with no conversion in either binding: inputs as initializers, and raw memory."""
    closed = onnx.ModelProto.FromString(model.SerializeToString())
    closed.ir_version = max(closed.ir_version, 4)
    closed.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), name) for name, value in feed.items()
    )
    values = onnxruntime.InferenceSession(closed.SerializeToString()).run_with_ort_values(None, {})
    return [ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes()) for value in values]


def judge(case: Any) -> str:
    model = case.model.SerializeToString()
    ours, theirs = attempt(ort.Session, model), attempt(onnxruntime.InferenceSession, model)
    if isinstance(ours, Exception):
        return (
            REFUSED
            if isinstance(ours, ort.ModelError) and isinstance(theirs, Exception)
            else BINDING
        )
    [(inputs, outputs)] = case.data_sets
    feed = dict(
        zip([value.name for value in case.model.graph.input], map(as_python, inputs), strict=False)
    )
    expected = list(map(as_python, outputs))

    def all_runs(run: Callable[[], Sequence[Any]]) -> Any:
        return attempt(lambda: [list(run()) for _ in range(RUNS)])

    def passes(runs: Any) -> bool:
        return isinstance(runs, list) and matches(runs, [expected] * RUNS, case.rtol, case.atol)

    our_runs, their_runs = (
        all_runs(lambda: ours.run(feed)),
        all_runs(lambda: theirs.run(None, feed)),
    )
    if passes(our_runs):
        return PASSES if passes(their_runs) else ONLY_OURS
    if passes(their_runs):
        return BINDING
    if isinstance(our_runs, Exception):
        runtime_fails = isinstance(attempt(runtimes_own_bytes, case.model, feed), Exception)
        return FAILS if isinstance(our_runs, ort.RunError) and runtime_fails else BINDING
    if isinstance(their_runs, list) and matches(our_runs, their_runs, 0, 0):
        return DIFFERS
    our_bytes = attempt(lambda: [numpy_helper.from_array(array).raw_data for array in our_runs[0]])
    return DIFFERS if our_bytes == attempt(runtimes_own_bytes, case.model, feed) else BINDING


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--verbose", action="store_true", help="print each case's verdict")
    verbose = parser.parse_args().verbose
    warnings.simplefilter("ignore")
    onnxruntime.set_default_logger_severity(4)
    from onnx.backend.test.case.node import collect_testcases

    counts: Counter[str] = Counter()
    for case in collect_testcases(None):
        counts[verdict := judge(case)] += 1
        if verbose or verdict == BINDING:
            print(f"{case.name}: {verdict}", flush=True)
    print(
        f"onnx {onnx.__version__}, ONNX Runtime {ort.runtime_version()}: {counts.total():,} cases\n"
    )
    print("| Verdict | Cases |", "|---|---:|", sep="\n")
    for verdict in VERDICTS:
        print(f"| {verdict} | {counts[verdict]:,} |")
    return int(counts[BINDING] > 0 or not counts[PASSES])


if __name__ == "__main__":
    sys.exit(main())
