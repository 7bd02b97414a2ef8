"""Small models for the tests and the benchmark, written in ONNX's text syntax."""

from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from numpy.typing import NDArray
from onnx import helper, numpy_helper

OPSETS = {"ai.onnx.contrib": 1, "ai.onnx.ml": 3, "com.microsoft": 1, "test": 1}


def proto(graph: str, opset: int = 21, **weights: NDArray[Any]) -> onnx.ModelProto:
    """`graph` is like "(float[N] x) => (float[N] y) { y = Relu(x) }"."""
    imports = {"": opset} | {
        domain: version for domain, version in OPSETS.items() if f"{domain}." in graph
    }
    listed = ", ".join(f'"{domain}": {version}' for domain, version in imports.items())
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{listed}]> main {graph}")
    model.graph.initializer.extend(
        numpy_helper.from_array(array, name) for name, array in weights.items()
    )
    return model


def build(graph: str, opset: int = 21, **weights: NDArray[Any]) -> bytes:
    """The bytes of `proto(...)`."""
    return bytes(proto(graph, opset, **weights).SerializeToString())


def save_with_external_data(model: onnx.ModelProto, path: Path) -> Path:
    """Save a model with all its weights in "weights.bin" beside it."""
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def identity(kind: str) -> bytes:
    """`kind` is like "float[N]" or "seq(float[])"."""
    return build(f"({kind} x) => ({kind} y) {{ y = Identity(x) }}")


def passthrough(kind: onnx.TypeProto) -> bytes:
    """No nodes, so it needs no kernel for the type: its input is its output."""
    value = helper.make_value_info("x", kind)
    graph = helper.make_graph([], "main", [value], [value])
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    return bytes(model.SerializeToString())


def relus(count: int, dims: str = "N,16") -> bytes:
    """A Relu from each of the inputs x0, x1, ... to the outputs y0, y1, ..."""
    inputs, outputs = (", ".join(f"float[{dims}] {side}{i}" for i in range(count)) for side in "xy")
    nodes = "\n".join(f"y{i} = Relu(x{i})" for i in range(count))
    return build(f"({inputs}) => ({outputs}) {{ {nodes} }}")


def counters(count: int) -> tuple[bytes, Mapping[str, str]]:
    """A recurrent model with many small states, and which output feeds which input."""
    inputs, outputs = (
        ", ".join(f"float[1,16] {side}{i}" for i in range(count)) for side in ("s", "next")
    )
    nodes = "\n".join(f"next{i} = Add(s{i}, x)" for i in range(count))
    model = build(
        f"(float[1,16] x, {inputs}) => (float[1,16] y, {outputs}) {{ {nodes} y = Neg(next0) }}"
    )
    return model, {f"next{i}": f"s{i}" for i in range(count)}


def decoder() -> bytes:
    """One attention head over a key-value cache that grows by a token a step."""
    random = np.random.default_rng(0)
    weights = {
        name: random.normal(0, 0.3, (16, 16)).astype(np.float32) for name in ("E", "Wq", "Wk", "Wv")
    }
    return build(
        """(int64[1] token, float[past,16] keys, float[past,16] values)
        => (float[1,16] logits, float[all,16] new_keys, float[all,16] new_values) {
            x = Gather(E, token)
            q = MatMul(x, Wq)  k = MatMul(x, Wk)  v = MatMul(x, Wv)
            new_keys = Concat<axis=0>(keys, k)
            new_values = Concat<axis=0>(values, v)
            scores = Gemm<transB=1>(q, new_keys)
            attention = Softmax(scores)
            logits = MatMul(attention, new_values)
        }""",
        21,
        **weights,
    )


def perceptron(*widths: int) -> onnx.ModelProto:
    """Layers of MatMul and Tanh with random weights, from the input h0."""
    random = np.random.default_rng(0)
    weights, nodes = {}, ""
    for layer, shape in enumerate(pairwise(widths)):
        weights[f"w{layer}"] = random.normal(0, shape[0] ** -0.5, shape).astype(np.float32)
        nodes += f"m{layer} = MatMul(h{layer}, w{layer})  h{layer + 1} = Tanh(m{layer})\n"
    signature = f"(float[N,{widths[0]}] h0) => (float[N,{widths[-1]}] h{len(widths) - 1})"
    return proto(f"{signature} {{ {nodes} }}", 21, **weights)


def zip_map(labels: str = "classlabels_int64s=[0, 1, 2]", key: str = "int64") -> bytes:
    """A classifier's last step, which gives a dict of three scores for each row."""
    return build(
        f"""(float[N,3] x) => (seq(map({key}, float)) y) {{
            scores = Relu(x)
            y = ai.onnx.ml.ZipMap<{labels}>(scores)
        }}"""
    )


def counting_loop() -> bytes:
    """Counts to `steps`, one node at a time: as quick or as slow as the input says."""
    return build(
        """(int64 steps) => (int64 total) <int64 zero = {0}, int64 one = {1}, bool yes = {1}> {
            total = Loop(steps, yes, zero) <body = body (int64 i, bool go, int64 sum)
                => (bool again, int64 next) { again = Identity(go)  next = Add(sum, one) }>
        }"""
    )


def low_rank_adaptable() -> bytes:
    """y = x + x @ a @ b, where an adapter supplies `a` and `b`, which are empty by default."""
    return build(
        """(float[N,4] x, float[4,R] a, float[R,4] b) => (float[N,4] y) {
            down = MatMul(x, a)  up = MatMul(down, b)  y = Add(x, up)
        }""",
        a=np.zeros((4, 0), np.float32),
        b=np.zeros((0, 4), np.float32),
    )


def save_adapter(path: Path, **parameters: NDArray[Any]) -> Path:
    """The C API only reads adapters, so this writes the runtime's FlatBuffers schema for them."""
    import flatbuffers

    builder, tables = flatbuffers.Builder(), []
    for name, array in parameters.items():
        text = builder.CreateString(name)
        dims = builder.CreateNumpyVector(np.array(array.shape, np.int64))
        builder.Prep(8, array.nbytes)
        data = builder.CreateByteVector(array.tobytes())
        builder.StartObject(4)
        for slot, offset in (0, text), (1, dims), (3, data):
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        builder.PrependInt32Slot(2, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), 0)
        tables.append(builder.EndObject())
    builder.StartVector(4, len(tables), 4)
    for table in reversed(tables):
        builder.PrependUOffsetTRelative(table)
    vector = builder.EndVector()
    builder.StartObject(4)
    builder.PrependInt32Slot(0, 1, 0)  # The format's version.
    builder.PrependUOffsetTRelativeSlot(3, vector, 0)
    builder.Finish(builder.EndObject(), b"TORT")
    path.write_bytes(builder.Output())
    return path
