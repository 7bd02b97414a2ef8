"""A fault planted at a random node is found at that node."""

import copy

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import ort_cffi as ort

import models

UNARY = ["Tanh", "Sin", "Sigmoid", "Neg", "Abs", "Softmax", "Transpose", "Softplus"]
BINARY = ["Add", "Mul", "Max", "MatMul"]


def random_graph(random):
    """Forty nodes that branch and join. Some lead nowhere, and the file has them in any order."""
    names, lines = ["x", "w"], []
    for number in range(20):
        operator = random.choice(UNARY + BINARY)
        inputs = random.choice(names[-5:], 1 + (operator in BINARY))
        # The cosine keeps the numbers from growing without bound.
        lines += [f"u{number} = {operator}({', '.join(inputs)})", f"v{number} = Cos(u{number})"]
        names.append(f"v{number}")
    if random.random() < 0.5:
        random.shuffle(lines)
    graph = f"(float[4,4] x) => (float[4,4] v19) {{ {' '.join(lines)} }}"
    return models.proto(graph, w=random.normal(size=(4, 4)).astype("f"))


def planted(model, name, operator, operand):
    """The model, with one more operation on a value, which keeps its name."""
    faulty = copy.deepcopy(model)
    nodes = faulty.graph.node
    index = next(index for index, node in enumerate(nodes) if name in node.output)
    nodes[index].output[0] = "sound"
    nodes.insert(index + 1, helper.make_node(operator, ["sound", "operand"], [name]))
    faulty.graph.initializer.append(numpy_helper.from_array(np.float32(operand), "operand"))
    return faulty.SerializeToString()


@pytest.mark.parametrize("seed", range(25))
def test_random_graphs(seed):
    random = np.random.default_rng(seed)
    model, feed = random_graph(random), [random.normal(size=(4, 4)).astype("f")]
    sound, name = model.SerializeToString(), random.choice(model.graph.node).output[0]
    max_bytes = int(random.choice([500, 2**20]))

    clean = ort.trace(sound, feed, against={"optimization": "all"}, max_bytes=max_bytes)
    assert (clean.first_nan, clean.first_difference, len(clean)) == (None, None, 41)
    places = {row.name: place for place, row in enumerate(clean)} | {"w": -1}
    assert all(places[a] < places[node.output[0]] for node in model.graph.node for a in node.input)

    one_element = np.zeros((4, 4))
    one_element[tuple(random.integers(4, size=2))] = 1
    shifted = planted(model, name, "Add", 0.01 * one_element)
    found = ort.trace(sound, feed, against=shifted, max_bytes=max_bytes)
    assert found.first_difference.name == name and found.unmatched_in_other == ("sound",)
    assert found.first_difference.error == pytest.approx(0.01, rel=1e-3)

    found = ort.trace(planted(model, name, "Add", np.where(one_element, np.nan, 0)), feed)
    assert found.nan_cause is None and found.first_nan.name == "operand"
    assert next(row for row in found if row.nans and row.operator != "weight").name == name


@pytest.fixture(scope="module")
def tokens():
    ids = np.array([[101, 1996, 4937, 2938, 2006, 1996, 13523, 102], [101, 7592, 102] + [0] * 5])
    return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}


def test_minilm(minilm, tokens):
    model, random = onnx.load(minilm), np.random.default_rng(0)
    products = [node.output[0] for node in model.graph.node if node.op_type == "MatMul"]
    name = random.choice(products)
    found = ort.trace(minilm, tokens, against=planted(model, name, "Mul", 1.01))
    assert found.first_difference.name == name and found.first_nan is None
    assert found.outputs[0].differs and len(found) == len(model.graph.node) + 3

    # The mask becomes a true infinity, which comes long before the one that does the harm.
    [mask] = [node for node in model.graph.node if node.output == ["/Constant_1_output_0"]]
    mask.attribute[0].t.CopyFrom(numpy_helper.from_array(np.float32(-1e38)))
    scale = next(node for node in model.graph.node if node.input[1:] == mask.output)
    scale.output[0], masked = "finite mask", scale.output[0]
    model.graph.initializer.append(numpy_helper.from_array(np.float32(10), "ten"))
    model.graph.node.append(helper.make_node("Mul", ["finite mask", "ten"], [masked]))
    name = random.choice([name for name in products if "output/dense" in name])
    found = ort.trace(planted(model, name, "Div", 0), tokens)
    assert next(row for row in found if row.infinities).name == masked
    assert found.nan_cause.name == name and "LayerNorm" in found.first_nan.name


def test_minilm_against_its_int8_version(minilm, tokens, tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(onnx.load(minilm), tmp_path / "int8.onnx", op_types_to_quantize=["MatMul"])
    found = ort.trace(minilm, tokens, against=tmp_path / "int8.onnx")
    first_product = next(row for row in found if row.operator == "MatMul")
    assert found.first_difference is first_product and 0.99 < first_product.cosine < 1
    assert not found.unmatched and any("quant" in name for name in found.unmatched_in_other)

    [a], [b] = (ort.Session(path).run(tokens) for path in (minilm, tmp_path / "int8.onnx"))
    [output] = found.outputs
    assert output.error == pytest.approx(abs(a - b).max())
    assert output.cosine == pytest.approx(
        np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b), 1e-4
    )
