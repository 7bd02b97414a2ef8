"""A plain C loop over `Run`, with outputs that the runtime allocates: no binding at all."""

import ctypes
import os
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from ort_cffi.capi import api, check, env, ffi
from ort_cffi.types.dtypes import element

_SOURCE = """
#include "onnxruntime_c_api.h"
OrtStatus *loop(const OrtApi *api, OrtSession *session, const char **input_names, const OrtValue **inputs,
                const char **output_names, OrtValue **outputs, size_t input_count, size_t output_count, size_t runs) {
  while (runs--) {
    OrtStatus *status = api->Run(session, NULL, input_names, inputs, input_count, output_names, output_count, outputs);
    if (status) return status;
    for (size_t i = 0; i < output_count; i++) {
      api->ReleaseValue(outputs[i]);
      outputs[i] = NULL;
    }
  }
  return NULL;
}
"""


@cache
def _compiled() -> Any:
    headers = Path(__file__).parents[2] / "headers"
    with tempfile.TemporaryDirectory() as folder:
        command = [
            os.environ.get("CC", "cc"),
            "-O2",
            "-shared",
            "-fPIC",
            f"-I{headers}",
            "-xc",
            "-",
        ]
        subprocess.run([*command, "-o", f"{folder}/loop.so"], input=_SOURCE, text=True, check=True)
        loop = ctypes.CDLL(f"{folder}/loop.so").loop
    loop.argtypes, loop.restype = [ctypes.c_size_t] * 9, ctypes.c_size_t
    return loop


def _create(kind: str, function: Any, *arguments: object) -> Any:
    made: Any = ffi.new(f"Ort{kind} **")
    check(function(*arguments, made))
    return ffi.gc(made[0], getattr(api, f"Release{kind}"))


def c_loop(model: bytes, feed: Mapping[str, Any], outputs: list[str]) -> Callable[[int], object]:
    options = _create("SessionOptions", api.CreateSessionOptions)
    check(api.DisablePerSessionThreads(options))
    session = _create("Session", api.CreateSessionFromArray, env, model, len(model), options)
    cpu = _create("MemoryInfo", api.CreateCpuMemoryInfo, 0, 0)
    values = [
        _create(
            "Value",
            api.CreateTensorWithDataAsOrtValue,
            cpu,
            ffi.from_buffer(array),
            array.nbytes,
            array.shape,
            array.ndim,
            element(array.dtype).code,
        )
        for array in feed.values()
    ]
    names = [[ffi.new("char[]", name.encode()) for name in side] for side in (feed, outputs)]
    arrays = [ffi.new("void *[]", items) for items in (names[0], values, names[1], len(outputs))]
    addresses = [int(ffi.cast("uintptr_t", pointer)) for pointer in (api, session, *arrays)]

    def run(count: int, _keep: object = (session, feed, values, names, arrays)) -> None:
        check(ffi.cast("OrtStatus *", _compiled()(*addresses, len(feed), len(outputs), count)))

    run(2)
    return run
