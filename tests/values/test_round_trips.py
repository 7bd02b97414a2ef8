"""Every kind of value, bit for bit."""

import pickle
from functools import cache

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings, strategies as st
from onnx import helper, numpy_helper

import ort_cffi as ort

import models
import strategies
from entry_points import every_way, session_for
from strategies import HELD, NATIVE, arrays, layouts, texts
from support import assert_same, f32, runtime_is_at_least

few = settings(max_examples=25)
by_name = {"ids": lambda element: element.name}


@cache
def passthrough(code, wrap=lambda kind: kind):
    return models.passthrough(wrap(helper.make_tensor_type_proto(code, None)))


@cache
def identity(kind):
    return session_for(models.identity(kind))


@pytest.mark.parametrize("element", HELD, **by_name)
@given(data=st.data(), layout=layouts)
@few
def test_tensor(element, data, layout):
    array = data.draw(arrays(element))
    tensor = ort.Tensor(layout(array))
    assert (tensor.dtype, tensor.shape) == (array.dtype, array.shape)
    for result in (
        tensor.numpy(),
        np.asarray(tensor),
        pickle.loads(pickle.dumps(tensor)).to_python(),
    ):
        assert_same(result, array)


@pytest.mark.parametrize("element", HELD, **by_name)
@given(data=st.data(), layout=layouts)
@few
def test_through_a_model(element, data, layout):
    array = data.draw(arrays(element))
    candidates = [passthrough(element.onnx_code)]
    if element.code <= 20:
        candidates.append(models.identity(f"{element.onnx_name}[]"))
    for model in candidates:
        session = session_for(model)
        for source in layout(array), ort.Tensor(layout(array)):
            for result in every_way(model, source):
                assert_same(result, array)
        target = np.zeros_like(array)
        session.bind({"x": array}, {session.outputs[0].name: target}).run()
        assert_same(target, array)


@pytest.mark.parametrize("element", [each for each in HELD if each.code >= 16], **by_name)
@given(data=st.data())
@few
def test_low_precision_matches_onnxs_own_encoding(element, data):
    array = data.draw(arrays(element, st.tuples(st.integers(1, 3), st.integers(1, 5))))
    model = models.proto("() => () {}")
    model.graph.initializer.append(numpy_helper.from_array(array, "w"))
    model.graph.output.append(helper.make_tensor_value_info("w", element.onnx_code, array.shape))
    assert_same(ort.Session(model.SerializeToString())()[0], array)


@pytest.mark.parametrize("element", [each for each in HELD if each.code <= 22], **by_name)
@given(data=st.data(), layout=layouts)
@settings(max_examples=10)
def test_sequence(element, data, layout):
    items = data.draw(st.lists(arrays(element), min_size=int(element.code > 16), max_size=4))
    model = passthrough(element.onnx_code, helper.make_sequence_type_proto)
    session = session_for(model)
    source = list(map(layout, items))
    if element.per_byte > 1 and not runtime_is_at_least(32):
        with pytest.raises(ort.RunError, match="needs ONNX Runtime"):
            session(source)
        return
    for fed in source, ort.Value(source, session.inputs[0].type):
        for result in every_way(model, fed):
            assert_same(result, items)


@pytest.mark.parametrize("count", [0, 255, 256, 257, 1000])
def test_long_sequence_of_mixed_sizes(count):
    items = [
        np.full(50_000 if index % 97 == 5 else index // 3 % 700, index, "f")
        for index in range(count)
    ]
    for step in range(3):  # The same shapes, with other contents.
        assert_same(identity("seq(float[])")(items)[0], items)
        items = [item + step for item in items]


ROWS = st.tuples(st.integers(0, 3), st.sampled_from([(), (0,), (2,), (3,), (2, 1), (1, 2)]))


@given(st.lists(ROWS.map(lambda rows: (rows[0], *rows[1])) | st.just(()), min_size=8, max_size=8))
@settings(max_examples=300)
def test_neighbours_that_are_alike_or_nearly_so(shapes):
    """Small outputs are described together if their rows have one shape."""
    shapes.sort(key=lambda shape: shape[1:])
    items = [np.arange(np.prod(shape), dtype="f").reshape(shape) + 9 for shape in shapes]
    items = [np.asarray(item * index, "f") for index, item in enumerate(items)]
    assert_same(identity("seq(float[])")(items)[0], items)
    assert_same(list(relus_of_any_shape()(*items)), items)


@cache
def relus_of_any_shape():
    return ort.Session(models.relus(8, dims=""))


def test_a_sequence_that_is_refilled_is_checked_again():
    floats, bools = identity("seq(float[])"), identity("seq(bool[])")
    clean = [f32(1, 2), f32(3, 4)]
    for layout in strategies.LAYOUTS:
        assert_same(floats([f32(0, 0)] * 2)[0], [f32(0, 0)] * 2)
        assert_same(floats([clean[0], layout(clean[1])])[0], clean)
    with pytest.raises(ort.InputError, match="never cast"):
        floats([clean[0], clean[1].view("i4")])
    for byte in 1, 7:
        assert_same(bools([np.array([byte], "u1").view(bool)])[0], [np.array([True])])


@pytest.mark.parametrize("count", [3, 129, 500, 20_000])
@pytest.mark.parametrize("odd_one", ["", "a\0", "\0\0b", "\udcff", "é" * 50_000], ids=range(5))
def test_many_strings(count, odd_one):
    for position in 0, count // 2, count - 1:
        array = np.array([str(index) for index in range(count)], object)
        array[position] = odd_one
        for result in every_way(models.identity("string[]"), array):
            assert_same(result, array)


@pytest.mark.parametrize("odd_one", [f32(9, 9), f32(9)])
def test_long_sequence_of_like_items(odd_one):
    session, earlier = identity("seq(float[])"), []
    for step in range(3):
        items = [f32(step, index) for index in range(300)] + [odd_one]
        earlier += [(items, session(items)[0]), (items, session.run_values([items])[0])]
    for items, result in earlier:
        assert_same(result if isinstance(result, list) else result.to_python(), items)


KEYS = {"int64": st.integers(-(2**63), 2**63 - 1), "string": texts}
VALUES = KEYS | {"float": st.floats(width=32), "double": st.floats()}


def map_type(key, value):
    code = {"int64": 7, "string": 8, "float": 1, "double": 11}
    return helper.make_map_type_proto(code[key], helper.make_tensor_type_proto(code[value], []))


def items(mapping):
    return {key: repr(value) for key, value in mapping.items()}


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("value", VALUES)
@given(data=st.data())
@settings(max_examples=10)
def test_map(key, value, data):
    mapping = data.draw(st.dictionaries(KEYS[key], VALUES[value], max_size=4))
    for result in every_way(models.passthrough(map_type(key, value)), mapping):
        assert items(result) == items(mapping)


@pytest.mark.parametrize("key", KEYS)
@given(data=st.data())
@settings(max_examples=10)
def test_sequence_of_maps(key, data):
    rows = data.draw(st.lists(st.dictionaries(KEYS[key], VALUES["float"], max_size=3), max_size=3))
    model = models.passthrough(helper.make_sequence_type_proto(map_type(key, "float")))
    for result in every_way(model, rows):
        assert list(map(items, result)) == list(map(items, rows))


@given(st.none() | arrays(NATIVE[0]))
@few
def test_optional(array):
    for result in every_way(models.identity("optional(float[])"), array):
        assert_same(result, array)


@given(st.none() | st.lists(arrays(NATIVE[0]), max_size=2))
@few
def test_optional_sequence(arrays):
    for result in every_way(models.identity("optional(seq(float[]))"), arrays):
        assert_same(result, arrays)


@pytest.mark.parametrize("form", ["coo", "csr", "csc"])
@given(
    st.lists(
        st.lists(st.sampled_from([0, 0, 1.5, -2]), min_size=3, max_size=3), min_size=1, max_size=4
    )
)
@few
def test_sparse(form, rows):
    dense = np.array(rows, np.float32)
    matrix = scipy.sparse.coo_array(dense).asformat(form)
    assert_same(ort.Value(matrix).to_python().toarray(), dense)
    model = models.build(
        "(sparse_tensor(float[N,3]) x) => (float[N,2] y) { y = com.microsoft.SparseToDenseMatMul(x, w) }",
        w=(weights := np.arange(6, dtype="f").reshape(3, 2)),
    )
    for result in every_way(model, matrix):
        assert result.tolist() == (dense @ weights).tolist()


@pytest.mark.parametrize("element", [*NATIVE, HELD[7]], **by_name)
@given(data=st.data())
@few
def test_same_as_the_official_package(official, element, data):
    plain_texts = st.text(
        st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=5
    )
    array = data.draw(arrays(element, strategies.shapes.filter(len), plain_texts))
    kind = f"{element.onnx_name}[]"
    model = models.build(f"""({kind} x) => ({kind} y, int64[] s, seq({kind}) q) {{
        y = Transpose(x)  s = Shape(x)  q = SequenceConstruct(x, y) }}""")
    assert_same(
        list(ort.Session(model)(array)), official.InferenceSession(model).run(None, {"x": array})
    )


@pytest.mark.parametrize(
    ("labels", "key"),
    [
        ("classlabels_int64s=[0, 1, 2]", "int64"),
        ("classlabels_int64s=[7, -1, 3]", "int64"),
        ("classlabels_int64s=[1, 1, 3]", "int64"),
        ('classlabels_strings=["z", "é", "B"]', "string"),
    ],
)
@pytest.mark.parametrize("rows", [0, 1, 2, 500])
def test_zip_map_matches_the_official_package(official, labels, key, rows):
    model, x = models.zip_map(labels, key), np.random.default_rng(0).random((rows, 3), np.float32)
    session, (expected,) = ort.Session(model), official.InferenceSession(model).run(None, {"x": x})
    assert session.outputs == ort.inspect_model(model).outputs
    binding = session.bind({"x": x})
    binding.run()
    assert_same(binding.outputs["y"], expected)
    for result in every_way(model, x, session):
        assert_same(result, expected)


def test_zip_map_shapes():
    graph = "(float[] x) => (seq(map(int64, float)) y) { y = ai.onnx.ml.ZipMap<classlabels_int64s=[5, 4]>(x) }"
    session = ort.Session(models.build(graph))
    first, second = session.run([[1, 2]], ["y", "y"])
    assert first == second == [{4: 2, 5: 1}] and first[0] is not second[0]
    for scores in [[1, 2, 3]], [[[1, 2]]], 1:
        with pytest.raises(ort.RunError, match="2 labels"):
            session(scores)
