"""Run the onnx package's operator cases through us and the official package, and compare.

Fails if the official package passes a case that we do not, or if one fails because of the binding.
"""

import argparse
import ctypes
import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnx.backend.test.case.test_case import TestCase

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


def as_python(value: object) -> object:
    """A case's input or output, as a session takes or gives it."""
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def matches(actual: Any, expected: Any, rtol: float, atol: float) -> bool:
    """Whether the floats are within the tolerances, and everything else is equal."""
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


def attempt[T](action: Callable[[], T]) -> T | Exception:
    """The action's result, or the exception that it raised."""
    try:
        return action()
    except Exception as error:
        return error


def runtimes_own_bytes(model: onnx.ModelProto, feed: Mapping[str, object]) -> list[bytes]:
    """The outputs with no conversion in either binding: inputs as initializers, and raw memory."""
    closed = onnx.ModelProto.FromString(model.SerializeToString())
    closed.ir_version = max(closed.ir_version, 4)
    closed.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), name) for name, value in feed.items()
    )
    values = onnxruntime.InferenceSession(closed.SerializeToString()).run_with_ort_values(None, {})
    return [ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes()) for value in values]


def repeated(run: Callable[[], Iterable[object]]) -> list[list[object]] | Exception:
    """The outputs of each of several runs, or the exception that one raised."""
    return attempt(lambda: [list(run()) for _ in range(RUNS)])


def judge(case: TestCase) -> str:
    """One of `VERDICTS`. The binding is to blame unless the runtime is shown to be."""
    assert case.model is not None and case.data_sets is not None
    proto = case.model
    model = proto.SerializeToString()
    ours = attempt(lambda: ort.Session(model))
    theirs = attempt(lambda: onnxruntime.InferenceSession(model))
    if isinstance(ours, Exception):
        both_refuse = isinstance(ours, ort.ModelError) and isinstance(theirs, Exception)
        return REFUSED if both_refuse else BINDING

    [(inputs, outputs)] = case.data_sets
    names = [value.name for value in proto.graph.input]
    feed = dict(zip(names, map(as_python, inputs), strict=False))
    expected = [list(map(as_python, outputs))] * RUNS
    our_runs = repeated(lambda: ours.run(feed))
    their_runs = (
        theirs if isinstance(theirs, Exception) else repeated(lambda: theirs.run(None, feed))
    )
    they_pass = matches(their_runs, expected, case.rtol, case.atol)
    if matches(our_runs, expected, case.rtol, case.atol):
        return PASSES if they_pass else ONLY_OURS
    if they_pass:
        return BINDING

    # Neither passes, so it remains to see whether the runtime does the same with no binding.
    if isinstance(their_runs, list) and matches(our_runs, their_runs, 0, 0):
        return DIFFERS
    raw_bytes = attempt(lambda: runtimes_own_bytes(proto, feed))
    if isinstance(our_runs, Exception):
        both_fail = isinstance(our_runs, ort.RunError) and isinstance(raw_bytes, Exception)
        return FAILS if both_fail else BINDING
    our_bytes = attempt(lambda: [as_bytes(output) for output in our_runs[0]])
    return DIFFERS if our_bytes == raw_bytes else BINDING


def as_bytes(output: object) -> bytes:
    """A tensor's memory, packed as the runtime has it."""
    if not isinstance(output, np.ndarray):
        raise TypeError("This output is not a tensor.")
    return numpy_helper.from_array(output).raw_data


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--verbose", action="store_true", help="print each case's verdict")
    verbose = parser.parse_args().verbose
    warnings.simplefilter("ignore")
    onnxruntime.set_default_logger_severity(4)
    ort.set_log_level("fatal")
    from onnx.backend.test.case.node import collect_testcases

    counts: Counter[str] = Counter()
    for case in collect_testcases(None):
        verdict = judge(case)
        counts[verdict] += 1
        if verbose or verdict == BINDING:
            print(f"{case.name}: {verdict}", flush=True)
    print(
        f"onnx {onnx.__version__}, ONNX Runtime {ort.runtime_version()}: {counts.total():,} cases\n"
    )
    print("| Verdict | Cases |", "|---|---:|", sep="\n")
    for verdict in VERDICTS:
        print(f"| {verdict} | {counts[verdict]:,} |")
    return 0 if counts[PASSES] and not counts[BINDING] else 1


if __name__ == "__main__":
    sys.exit(main())
