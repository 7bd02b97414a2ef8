"""Workloads of other values, and of features beyond `run`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Unpack

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import ort_cffi as ort
from ort_cffi import compat

import models
import pretrained
from bench.runs import Feed, counted, floats, in_turn, pair
from bench.timing import Settings, Workload

_TEXTS = {
    "ASCII words": "word {}",
    "accented words": "word {} é",
    "sentences": (
        "Sentence number {:06} is plain text, and has a hundred characters in all, "
        "counting the final point."
    ),
}


def values(_: Path) -> Iterator[Workload]:
    """Strings, sequences, lists and maps, in and out again"""
    for count in 1, 100, 100_000:
        size = counted(count, "item")
        cases: dict[str, tuple[str, object]] = {
            name: ("string[N]", np.array([text.format(i) for i in range(count)], object))
            for name, text in _TEXTS.items()
        } | {
            "nested list": ("float[N,M]", floats(max(1, count // 10), min(count, 10)).tolist()),
            "sequence": ("seq(float[])", list(floats(count, 4))),
        }
        if count > 1:
            cases["sequence of mixed shapes"] = (
                "seq(float[])",
                [floats(1 + i % 7) for i in range(count)],
            )
        for name, (kind, source) in cases.items():
            yield pair(
                f"{name}, {size}", models.identity(kind), {"x": source}, with_c=False, rounds=9
            )
    sequences = [{"x": [floats(1 + (i + step) % 7) for i in range(100)]} for step in range(7)]
    yield in_turn(
        "sequence of changing shapes, 100 items", models.identity("seq(float[])"), sequences
    )
    for rows in 1, 10_000:
        yield pair(f"ZipMap, {counted(rows, 'row')}", models.zip_map(), {"x": floats(rows, 3)})
    for count in 16, 1_000_000:
        yield _low_precision("bfloat16", onnx.TensorProto.BFLOAT16, count)
        yield _low_precision("int4", onnx.TensorProto.INT4, count)


def _low_precision(name: str, onnx_type: int, count: int) -> Workload:
    """The official package refuses these arrays, so it is given their bits, already packed."""
    wrap = onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type
    model = models.build(f"({name}[N] x) => (float[N] y) {{ y = Cast<to=1>(x) }}")
    array = floats(count).astype(getattr(ml_dtypes, name))
    bits = array.view(f"u{array.itemsize}").copy()
    if name == "int4":  # Two share a byte, and the first takes its low half.
        bits[: count // 2] = (bits[::2] & 0x0F) | (bits[1::2] << 4)
    theirs = onnxruntime.InferenceSession(model)
    ours = ort.Session(model)
    return Workload(
        f"{name}, {count:,} items, against bits in an `OrtValue`",
        lambda: theirs.run(None, {"x": wrap(bits, onnx_type)}),
        lambda: ours(array),
        threaded=count > 16,
    )


def _stream(
    name: str,
    model: bytes,
    state: Mapping[str, str],
    initial: Feed,
    feed: Feed,
    steps: int,
    **settings: Unpack[Settings],
) -> Workload:
    """A stream, against a loop that passes the state back by hand."""
    theirs = onnxruntime.InferenceSession(model)
    stream = ort.Session(model).stream(state, initial)
    names = list(state.values())

    def official() -> object:
        carried = feed | initial
        for _ in range(steps):
            first, *rest = theirs.run(None, carried)
            carried.update(zip(names, rest, strict=True))
        return first

    def ours() -> object:
        stream.reset()
        for _ in range(steps):
            (first,) = stream.run(feed)
        return first

    return Workload(f"`stream`, {name}", official, ours, calls=steps, **settings)


def features(folder: Path) -> Iterator[Workload]:
    """Other features, each against the nearest that the official package has"""
    for count in 1, 32:
        model, state = models.counters(count)
        initial = {name: floats(1, 16) for name in state.values()}
        yield _stream(
            counted(count, "state tensor"), model, state, initial, {"x": floats(1, 16)}, 100
        )
    audio = {"input": floats(1, 576), "sr": np.array(16000)}
    start = {"state": floats(2, 1, 128)}
    yield _stream(
        "Silero VAD",
        pretrained.silero_vad().read_bytes(),
        {"stateN": "state"},
        start,
        audio,
        50,
        threaded=True,
    )
    cache = {"new_keys": "keys", "new_values": "values"}
    yield _stream(
        "decoder, 200 tokens",
        models.decoder(),
        cache,
        dict.fromkeys(cache.values(), floats(0, 16)),
        {"token": np.array([3])},
        200,
    )
    yield from _small_runs(folder)
    yield from _making_models()


def _small_runs(folder: Path) -> Iterator[Workload]:
    model = models.relus(1)
    feed = {"x0": floats(1, 16)}
    theirs = onnxruntime.InferenceSession(model)
    ours = ort.Session(model)
    adapter = compat.InferenceSession(model)
    yield Workload(
        "`timeout=`, against none",
        lambda: theirs.run(None, feed),
        lambda: ours.run(feed, timeout=9),
    )
    their_values = {"x0": onnxruntime.OrtValue.ortvalue_from_numpy(feed["x0"])}
    our_values = {"x0": ort.Tensor(feed["x0"])}
    yield Workload(
        "`run_values`, then `numpy()`",
        lambda: theirs.run_with_ort_values(None, their_values)[0].numpy(),
        lambda: ours.run_values(our_values)[0].numpy(),
    )

    def rebind_and_run(session: compat.InferenceSession, binding: compat.IOBinding) -> object:
        binding.bind_cpu_input("x0", feed["x0"][:])
        binding.bind_output("y0")
        session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()

    their_binding = theirs.io_binding()
    compat_binding = adapter.io_binding()
    binding = ours.bind(feed)
    yield Workload(
        "`compat` binding, rebound for each run",
        lambda: rebind_and_run(theirs, their_binding),
        lambda: rebind_and_run(adapter, compat_binding),
    )

    their_binding.bind_cpu_input("x0", feed["x0"])

    def official_varying() -> object:
        their_binding.bind_output("y0")  # Or the next run would overwrite the result.
        theirs.run_with_iobinding(their_binding)
        return their_binding.copy_outputs_to_cpu()[0]

    def ours_varying() -> object:
        binding.run()
        return binding.outputs["y0"]

    def ours_rebound() -> object:
        binding.bind_input("x0", feed["x0"][:])
        return [ours_varying()]

    yield Workload("`bind`, output of varying shape", official_varying, ours_varying)
    yield Workload(
        "`bind`, rebound for each run", lambda: rebind_and_run(theirs, their_binding), ours_rebound
    )
    dynamic = {"ep.dynamic.workload_type": "Efficient"}
    yield Workload(
        "`set_provider_options`",
        lambda: theirs.set_ep_dynamic_options(dynamic),
        lambda: ours.set_provider_options(dynamic),
    )
    yield _adapter(folder)
    yield _operator()
    yield _operator_library()
    yield _extended_model()


def _adapter(folder: Path) -> Workload:
    path = models.save_adapter(folder / "a.onnx_adapter", a=floats(4, 2), b=floats(2, 4))
    their_adapter = onnxruntime.LoraAdapter()
    their_options = onnxruntime.RunOptions()
    their_adapter.Load(str(path))
    their_options.add_active_adapter(their_adapter)
    model = models.low_rank_adaptable()
    feed = {"x": floats(1, 4)}
    options = ort.RunOptions(adapters=[ort.Adapter(path)])
    theirs = onnxruntime.InferenceSession(model)
    ours = ort.Session(model)

    # The official options do not keep their adapter alive.
    def official(_keep_alive: object = their_adapter) -> object:
        return theirs.run(None, feed, their_options)

    return Workload("LoRA adapter", official, lambda: ours.run(feed, options=options))


def _operator() -> Workload:
    operator = ort.operator(domain="test", name="Sort", inputs=["f"], outputs=["f"])(
        lambda x: np.sort(x)
    )
    model = models.build(
        "(float[1,16] x0) => (float[1,16] y) { a = Relu(x0)  b = test.Sort(a)  y = Relu(b) }"
    )
    half = onnxruntime.InferenceSession(models.relus(1))
    ours = ort.Session(model, operators=[operator])
    x = floats(1, 16)
    return Workload(
        "Python operator, against a model split around numpy",
        lambda: half.run(None, {"x0": np.sort(half.run(None, {"x0": x})[0])}),
        lambda: ours(x),
    )


def _operator_library() -> Workload:
    library = str(pretrained.extensions_library())
    model = models.build("(string[N] x) => (string[N] y) { y = ai.onnx.contrib.StringUpper(x) }")
    options = onnxruntime.SessionOptions()
    feed = {"x": np.array(["some words"] * 100, object)}
    options.register_custom_ops_library(library)
    theirs = onnxruntime.InferenceSession(model, options)
    ours = ort.Session(model, operators=[library])
    return Workload(
        "operator library, 100 strings", lambda: theirs.run(None, feed), lambda: ours.run(feed)
    )


def _extended_model() -> Workload:
    graph = ort.Graph(models.relus(1))
    pixels = np.arange(16, dtype=np.uint8)[None]
    graph.node("Cast", graph.input("pixels", np.uint8, ["N", 16]), to=1, outputs="x0")
    graph.output(graph.node("ArgMax", "y0", axis=1, keepdims=0), np.int64, ["N"])
    theirs = onnxruntime.InferenceSession(models.relus(1))
    ours = ort.Session(graph)
    return Workload(
        "steps around a model, against doing them in numpy",
        lambda: [theirs.run(None, {"x0": pixels.astype(np.float32)})[0].argmax(1)],
        lambda: ours(pixels),
    )


def _making_models() -> Iterator[Workload]:
    x = floats(1, 64)
    weights = [floats(64, 64) / 8 for _ in range(20)]

    def official() -> object:
        nodes = [helper.make_node("MatMul", [f"h{i}", f"w{i}"], [f"h{i + 1}"]) for i in range(20)]
        ends = [[helper.make_tensor_value_info(name, 1, [1, 64])] for name in ("h0", "h20")]
        tensors = [numpy_helper.from_array(array, f"w{i}") for i, array in enumerate(weights)]
        graph = helper.make_graph(nodes, "graph", ends[0], ends[1], tensors)
        model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
        return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"h0": x})

    def ours() -> object:
        graph = ort.Graph()
        value = graph.input("x", np.float32, [1, 64])
        for array in weights:
            value = graph.node("MatMul", value, array)
        graph.output(value, np.float32, [1, 64])
        return ort.Session(graph)(x)

    yield Workload("`Graph` of 20 nodes, against `onnx.helper`", official, ours)

    def operators(compiled: bytes) -> list[str]:
        return [node.op_type for node in onnx.load_from_string(compiled).graph.node]

    model = models.perceptron(*[256] * 9).SerializeToString()
    yield Workload(
        "`compile_model` to bytes",
        lambda: operators(
            onnxruntime.ModelCompiler(onnxruntime.SessionOptions(), model).compile_to_bytes()
        ),
        lambda: operators(ort.compile_model(model, optimization="none")),
    )
