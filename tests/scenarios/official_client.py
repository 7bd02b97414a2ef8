"""A program for the official package, which prints what it and its child process were given."""

import importlib.util
import multiprocessing
import sys

import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from onnxruntime.datasets import get_example


def who(_=None):
    return onnxruntime.__name__


if __name__ == "__main__":
    assert importlib.util.find_spec("onnxruntime")
    session = onnxruntime.InferenceSession(get_example("mul_1.onnx"))
    try:
        session.run(None, {"X": [1]})
    except InvalidArgument:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(who(), *pool.map(who, [0]), sys.argv[1:])
