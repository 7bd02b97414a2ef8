"""Time threads that share one session, beside the official package. It is for free-threaded Python.

It needs only `onnx` and `onnxruntime`, because the other benchmark's packages may not install there.
"""

import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

import ort_cffi as ort

import models
from bench import report
from bench.timing import Workload, measure

Feed = dict[str, np.typing.NDArray[np.float32]]

_RUNS_A_THREAD = 2000


def workloads(name: str, model: bytes, pool: ThreadPoolExecutor) -> Iterator[Workload]:
    """One row through a model, from one thread and then from more. Each run uses one core."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    theirs = onnxruntime.InferenceSession(model, options)
    ours = ort.Session(model, threads=1)

    def in_threads(run: Callable[[Feed], object], threads: int) -> Callable[[], object]:
        def repeat(_: int) -> object:
            feed = {info.name: np.ones((1, 16), np.float32) for info in ours.inputs}
            for _ in range(_RUNS_A_THREAD):
                outputs = run(feed)
            return outputs

        return lambda: list(pool.map(repeat, range(threads)))

    for threads in sorted({1, 2, ort.usable_cores()}):
        yield Workload(
            f"{name}, {threads} at once",
            in_threads(lambda feed: theirs.run(None, feed), threads),
            in_threads(lambda feed: ours.run(feed), threads),
            calls=threads * _RUNS_A_THREAD,
        )


def main() -> None:
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    print(f"Python {sys.version.split()[0]}, {'with' if has_gil else 'without'} the GIL.")
    print(
        f"A figure is the time that passes, divided by the runs of all threads.\n\n{report.HEADER}"
    )
    with ThreadPoolExecutor(max(2, ort.usable_cores())) as pool:
        for name, model in {
            "small model": models.relus(1, "1,16"),
            "small network": models.perceptron(16, 256, 256, 4).SerializeToString(),
        }.items():
            for workload in workloads(name, model, pool):
                print(report.row(measure(workload)), flush=True)


if __name__ == "__main__":
    main()
