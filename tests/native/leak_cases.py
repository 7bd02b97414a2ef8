"""Actions that make and drop each kind of handle, for test_leaks.py to repeat."""

import contextlib
import ctypes
import gc
import logging
import sys
import tempfile
from pathlib import Path

import numpy as np

import ort_cffi as ort
from ort_cffi import capi

import models
from support import f32


class MallocInfo(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_size_t)
        for name in ("arena", "a", "b", "c", "mapped", "d", "e", "used", "f", "g")
    ]


def allocated():
    """Bytes in use, Python's included when PYTHONMALLOC is "malloc"."""
    gc.collect()
    getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = MallocInfo
    info = mallinfo()
    return info.used + info.mapped


def leak_per_call(action, calls=100):
    """The least growth in several rounds: a cache stops growing, and a leak does not."""
    growth = []
    for _ in range(4):
        before = allocated()
        for _ in range(calls):
            action()
        growth.append((allocated() - before) / calls)
    return min(growth)


def fails(action, *arguments, **keywords):
    with contextlib.suppress(ort.OrtError, ZeroDivisionError):
        action(*arguments, **keywords)
        raise AssertionError(f"{action} did not fail")


def cases(folder):
    logging.disable()
    gather = models.build("(int64[N] x) => (float[N] y) { y = Gather(w, x) }", w=f32(1))
    session, zipped = ort.Session(gather), ort.Session(models.zip_map())
    texts, sequences = (
        ort.Session(models.identity("string[]")),
        ort.Session(models.identity("seq(float[])")),
    )
    optional, decoder = (
        ort.Session(models.identity("optional(float[])")),
        ort.Session(models.decoder()),
    )
    large = np.zeros(50_000, np.int64)
    adapter = models.save_adapter(folder / "a.onnx_adapter", a=f32(1)).read_bytes()
    operator = ort.operator(domain="test", name="Op", inputs=["f"], outputs=["f"])(
        lambda x: x * (1 // int(x[0]))
    )
    custom = models.build("(float[N] x) => (float[N] y) { y = test.Op(x) }")
    with_operator = ort.Session(custom, operators=[operator])
    graph, cyclic = ort.Graph(gather), ort.Graph()
    graph.output(graph.node("Add", graph.node("Softmax", "y", axis=0), f32(1)), "f")
    cyclic.output(cyclic.node("Softmax", "y", outputs="y", axis=0), "f")

    def binding():
        bound = session.bind({"x": [0]})
        bound.run()
        bound.bind_input("x", large + 1)
        fails(bound.run)

    def stream():
        steps = decoder.stream({"new_keys": "keys", "new_values": "values"}, dims={"past": 0})
        steps([1]), fails(steps, [99]), steps([2])

    def warm_session():
        fresh = ort.Session(gather)
        return [fresh([0]) for _ in range(12)], fresh.placement, fresh.input_devices

    return {
        "session": warm_session,
        "bad session": lambda: (
            fails(ort.Session, gather[:30]),
            fails(ort.Session, gather, providers=["x"]),
        ),
        "description": lambda: (ort.inspect_model(models.zip_map()), ort.available_providers()),
        "overrides": lambda: ort.Session(gather, initializers={"w": [2]}),
        "shared weights": lambda: ort.Session(gather, weights=ort.SharedWeights({"w": f32(2)})),
        "run": lambda: (session(large), session.run_values([large]), session.run([[0]], timeout=9)),
        "bad run": lambda: (fails(session, [5]), fails(session, [0.5]), fails(session, [[0]])),
        "run options": lambda: session.run([[0]], options=ort.RunOptions(tag="t", config={"a": 1})),
        "tensor": lambda: (
            np.from_dlpack(ort.Tensor.empty([9], "f")),
            ort.Tensor([1], "int4").numpy(),
        ),
        "strings": lambda: (texts(["a" * 99, "\0"]), fails(texts, ["a" * 99, None])),
        "sequence": lambda: (
            sequences([f32(1), large.astype("f")]),
            sequences.run_values([[f32(1)]]),
            sequences([]),
        ),
        "map": lambda: (
            zipped([[1, 2, 3]]),
            zipped.run_values([[[1, 2, 3]]])[0].to_python(),
            ort.Value({"a": 1}),
        ),
        "optional": lambda: (optional(None), optional.run_values([None])),
        "sparse": lambda: ort.Value(ort.Coo(f32(1), [[0], [0]], (2, 2))).to_python(),
        "binding": binding,
        "stream": stream,
        "operator": lambda: (
            ort.Session(custom, operators=[operator])([1]),
            fails(with_operator, [0]),
        ),
        "editor": lambda: (ort.Session(graph), fails(ort.Session, cyclic)),
        "compiler": lambda: (
            ort.compile_model(gather),
            fails(ort.compile_model, gather, require_compiled=True),
        ),
        "adapter": lambda: (
            ort.RunOptions(adapters=[ort.Adapter(adapter)]),
            fails(ort.Adapter, b"x" * 99),
        ),
        "deliberate": lambda: capi.api.CreateStatus(1, b""),
    }


def measure():
    with tempfile.TemporaryDirectory() as folder:
        actions = cases(Path(folder))
    gc.freeze()
    return {name: leak_per_call(action) for name, action in actions.items()}
