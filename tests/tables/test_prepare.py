"""`Session.prepare`: the forms of a table, and which columns go to which inputs."""

import asyncio
import collections
import tracemalloc

import narwhals
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings, strategies as st

import ort_cffi as ort

import models
from signatures import taking
from support import assert_same, f32

FRAMES = [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table, pa.record_batch]


def as_records(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


FORMS = [*FRAMES, dict, as_records]


def assert_feed(actual, **expected):
    assert actual.keys() == expected.keys()
    assert_same([actual[name] for name in expected], list(expected.values()))


def every_form(columns, schema):
    table = pa.table(columns, schema)
    chunked = pa.concat_tables([table[:1], table[:0], table[1:]])
    records = as_records(columns)
    yield from (columns, records, table, chunked, pa.record_batch(columns, schema))
    yield pa.table({name: chunked[name].dictionary_encode() for name in columns})
    yield from (pl.from_arrow(table), pl.from_arrow(chunked, rechunk=False).lazy())
    yield narwhals.from_native(table)
    yield {name: table[name] for name in columns}
    yield pd.DataFrame(columns, dtype=object, index=[7] * len(table))
    yield table.to_pandas(types_mapper=pd.ArrowDtype)
    nullable = {pa.int64(): pd.Int64Dtype(), pa.float64(): pd.Float64Dtype()}
    frame = table.to_pandas(types_mapper=(nullable | {pa.bool_(): pd.BooleanDtype()}).get)
    yield from (frame, frame.astype("category"), frame[::-1].copy()[::-1])
    if records and all(any(value is not None for value in each) for each in columns.values()):
        yield [{key: row[key] for key in reversed(row) if row[key] is not None} for row in records]


ROWS = st.tuples(
    st.none() | st.floats(-1e30, 1e30).map(lambda number: number + 0.0),
    st.none() | st.integers(-(2**63), 2**63 - 1) | st.sampled_from([2**53 + 1, 2**63 - 1]),
    st.none() | st.text("ab é", max_size=3),
    st.none() | st.booleans(),
)


@settings(max_examples=30)
@given(st.lists(ROWS, max_size=4))
def test_every_form_of_a_table_gives_one_feed(rows):
    session = taking("float[N,1] f, int64[N,1] i, string[N] s, bool[N,1] b")
    schema = pa.schema({"f": pa.float64(), "i": pa.int64(), "s": pa.string(), "b": pa.bool_()})
    columns = {name: [row[place] for row in rows] for place, name in enumerate("fisb")}
    missing = {"i": -1, "s": "none", "b": True}
    filled = {
        name: [missing.get(name, np.nan) if value is None else value for value in values]
        for name, values in columns.items()
    }
    expected = {
        "f": np.array(filled["f"], np.float32)[:, None],
        "i": np.array(filled["i"], np.int64)[:, None],
        "s": np.array(filled["s"], object),
        "b": np.array(filled["b"], bool)[:, None],
    }
    for form in every_form(columns, schema):
        assert_feed(session.prepare(form, missing=missing), **expected)
    for row, record in enumerate(as_records(columns)):
        feed = session.prepare(record, missing=missing)
        assert_feed(feed, **{name: array[row : row + 1] for name, array in expected.items()})


@pytest.mark.parametrize("form", FRAMES)
def test_every_entry_point_takes_a_frame(form):
    session = ort.Session(
        models.build("""(float[N,2] X, float[1] s) => (float[N,2] y, float[1] t) {
            y = Neg(X) t = Neg(s) }""")
    )
    stream, frame = session.stream({"t": "s"}), form({"a": [1.5, 2.5], "b": [3, 4]})
    plain = ort.Session(models.build("(float[N,2] X) => (float[N,2] y) { y = Neg(X) }"))
    with ort.Batcher(plain) as batcher:
        for outputs in (
            plain.run(frame),
            plain.run(frame, timeout=60),
            [plain.run_values(frame)[0].numpy()],
            asyncio.run(plain.run_async(frame)),
            stream.run(frame),
            batcher.run(frame),
        ):
            assert_same(outputs[0], -f32([1.5, 3], [2.5, 4]))


def test_a_batcher_splits_a_frame():
    session = ort.Session(models.relus(1, "1,2"))
    frame = pd.DataFrame({"a": [1.5, None, -1], "b": [3, 4, 5]})
    with ort.Batcher(session) as batcher:
        assert batcher.run(frame)[0][:, 1].tolist() == [3, 4, 5]
        with pytest.raises(ort.InputError, match="columns="):
            batcher.run(frame.assign(c=0))


def test_one_record_in_any_form():
    session, record = taking("float[N,1] a, int64[N] b"), {"b": 2, "other": "x", "a": 0.1}
    row = collections.namedtuple("Row", record)(**record)
    structured = np.array([(0.1, 2)], [("a", "f8"), ("b", "u1")])
    numpy_values = {"a": np.float64(0.1), "b": np.array(2.0)}
    for form in record, [record], row, [row], pd.Series(record), numpy_values, structured:
        assert_feed(session.prepare(form), a=f32([0.1]), b=np.array([2]))


@pytest.mark.parametrize("form", FORMS)
def test_columns_make_a_matrix(form):
    session, columns = taking("float[N,3] X"), {"c": [1, 2], "a": [0.5, None], "b": [True, False]}
    assert_feed(session.prepare(form(columns)), X=f32([1, 0.5, 1], [2, np.nan, 0]))
    wider = form({"id": ["p", "q"]} | columns)
    with pytest.raises(ort.InputError, match=r"3 a row, but got 4 .*'id', 'c'.* columns="):
        session.prepare(wider)
    feed = session.prepare(wider, columns=["a", "b", "c"], missing=7)
    assert_feed(feed, X=f32([0.5, 1, 1], [7, 0, 2]))
    for too_few in ["a", "b"], ["a"]:
        with pytest.raises(ort.InputError, match=f"3 a row, but got {len(too_few)}"):
            session.prepare(wider, columns=too_few)


@pytest.mark.parametrize("form", FORMS)
def test_an_input_named_like_one_of_its_columns(form):
    session = taking("float[N,2] x")
    assert_feed(session.prepare(form({"w": [1, 2], "x": [3, 4]})), x=f32([1, 3], [2, 4]))
    assert_feed(session.prepare(form({"w": [1], "x": [[3, 4]]})), x=f32([3, 4]))
    assert_feed(session.prepare({"w": 1, "x": 3}), x=f32([1, 3]))
    assert_feed(session.prepare({"w": 1, "x": [3, 4]}), x=f32([3, 4]))


def test_keys_in_another_order():
    session = taking("float[N,3] X")
    records = [{"c": 3, "a": 1}, {"a": 1, "b": 2, "c": 3}, {"c": 3, "b": 2, "a": 1}]
    assert_feed(session.prepare(records), X=f32([1, np.nan, 3], [1, 2, 3], [1, 2, 3]))
    assert_feed(session.prepare(records[2], columns=["a", "b", "c"]), X=f32([1, 2, 3]))
    assert_feed(session.prepare(records[2]), X=f32([3, 2, 1]))
    with pytest.raises(ort.InputError, match="columns="):  # No record shows the whole order.
        session.prepare([{"a": 1, "c": 3}, {"b": 2, "c": 3}])


def test_matrices_beside_other_inputs():
    session = taking("float[N,3] X, string[N,1] city")
    record = {"v": [1, 2], "n": 3, "town": "Oslo"}
    for data in record, [record], pl.DataFrame([record]):
        feed = session.prepare(data, columns={"X": ["n", "v"], "city": "town"})
        assert_feed(feed, X=f32([3, 1, 2]), city=np.array([["Oslo"]], object))


def test_names_that_the_converter_changed():
    session = taking("float[N] age__years_, float[N] _2nd, float[N] _7")
    frame = pd.DataFrame({7: [3], "2nd": [2], "age (years)": [1]})
    assert_feed(session.prepare(frame), age__years_=f32(1), _2nd=f32(2), _7=f32(3))
    frame["age [years]"] = 9
    with pytest.raises(ort.InputError, match="could be any of") as caught:
        session.prepare(frame)
    assert "columns={'age__years_': 'age (years)'}" in str(caught.value)
    assert session.prepare(frame, columns={"age__years_": "age (years)"})["age__years_"] == 1


def test_names_that_collided_in_the_converter():
    session, record = taking("float[N] a_b, float[N] a_b1"), {"a b": 1, "a_b": 2}
    with pytest.raises(ort.InputError, match="no column 'a_b1'"):
        session.prepare(record)
    assert_feed(session.prepare(record, columns={"a_b1": "a_b"}), a_b=f32(1), a_b1=f32(2))


def test_odd_names_and_indexes():
    matrix = taking("float[N,2] X")
    assert_feed(matrix.prepare(pd.DataFrame([[1, 2, 3]]), columns=[2, 0]), X=f32([3, 1]))
    levels = pd.MultiIndex.from_tuples([("a", 1), ("a", 2)])
    assert_feed(matrix.prepare(pd.DataFrame([[1, 2]], columns=levels)), X=f32([1, 2]))
    indexed = pd.DataFrame({"a": [1], "b": [2]}, index=["row"])
    assert_feed(matrix.prepare(pa.table(indexed)), X=f32([1, 2]))
    session, indexed = taking("float[N] a, float[N] b"), indexed.set_index("a")
    with pytest.raises(ort.InputError, match=r"reset_index\(\)"):
        session.prepare(indexed)
    assert_feed(session.prepare(indexed.reset_index()), a=f32(1), b=f32(2))


def test_repeated_names():
    frame = pd.DataFrame([[1, 2, 3]], columns=["a", "b", "b"])
    assert_feed(taking("float[N] a").prepare(frame), a=f32(1))
    assert_feed(taking("float[N,2] b").prepare(frame), b=f32([2, 3]))
    table = pa.table([[1], [2], [3]], names=["a", "b", "b"])
    for signature in "float[N] b", "float[N,3] X":
        for data in frame, table, frame.iloc[0]:
            with pytest.raises(ort.InputError, match=r"Rename|twice"):
                taking(signature).prepare(data)


@pytest.mark.parametrize(
    ("signature", "value", "shape"),
    [
        ("float[N,1]", [1, 2, 3], (3, 1)),
        ("float[N,3]", [1, 2, 3], (1, 3)),
        ("float[3]", [1, 2, 3], (3,)),
        ("float[1,M]", [1, 2, 3], (1, 3)),
        ("float[1,1]", [1, 2, 3], (3, 1)),
        ("float[N,1,1]", 1, (1, 1, 1)),
        ("float", 1, ()),
        ("float[]", [1, 2], (2,)),
        ("float[N,1,2,2]", np.ones((5, 2, 2)), (5, 1, 2, 2)),
        ("float[N,2,2,1]", np.ones((5, 2, 2)), (5, 2, 2, 1)),
        ("float[N,3,H,W]", np.ones((3, 4, 5)), (1, 3, 4, 5)),
        ("float[N,3]", [], (0, 3)),
    ],
)
def test_missing_axes_are_added(signature, value, shape):
    session = taking(f"{signature} x")
    assert session.prepare({"x": value})["x"].shape == session.prepare(value)["x"].shape == shape


def test_none_leaves_an_optional_input_out():
    session = taking("float[N] x, optional(float[N]) extra")
    assert_feed(session.prepare({"x": 1, "extra": None}), x=f32(1))
    assert_feed(session.prepare({"x": 1, "extra": 2}), x=f32(1), extra=f32(2))


def test_a_row_or_a_column():
    session = taking("float[N,M] x, float[N] k")
    with pytest.raises(ort.InputError, match=r"could mean \[1, 2\] or \[2, 1\]"):
        session.prepare({"x": [1, 2], "k": [1, 2]})
    assert session.prepare({"x": [1, 2], "k": 1})["x"].shape == (1, 2)
    assert session.prepare(pd.DataFrame({"x": [1, 2], "k": 1}))["x"].shape == (2, 1)


def test_inputs_that_need_no_column():
    session = ort.Session(
        models.build("(float[N] x, float[1] w) => (float[N] y) { y = Add(x, w) }", w=f32(1))
    )
    assert session.run(pd.DataFrame({"x": [1]}))[0] == 2
    assert session.run(pd.DataFrame({"x": [1], "w": [5]}))[0] == 6
    session, tensor = taking("float[N] x, seq(float[]) s"), ort.Tensor(f32(1))
    assert session.prepare({"x": tensor, "s": [[2]]}) == {"x": tensor, "s": [[2]]}


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        ({"age": 1, "hieght": 2}, {}, "no column 'height'. Did you mean 'hieght'"),
        ({"age": [1, 2], "height": [1]}, {}, "'age' has 2 but 'height' has 1"),
        ({"age": [1, 2], "height": 1}, {}, "'age' has 2 but 'height' has 1"),
        ([{"age": 1, "height": 2}, None], {}, "Row 1 is not a record"),
        (np.ones((2, 2)), {}, "Expected a frame"),
        ({"age": 1, "height": 2}, {"columns": ["age"]}, "as a dict by input"),
        ({"age": 1, "height": 2}, {"columns": {"agee": "age"}}, "no input 'agee'"),
        ({"age": 1, "height": 2}, {"columns": {"age": "old"}}, "no column 'old'"),
        ({"age": 1, "height": 2}, {"columns": {"age": {"age"}}}, "no order"),
        ({"age": 1, "height": 2}, {"columns": {"age": [["age"]]}}, "takes names"),
        ({"age": 1, "height": 2}, {"missing": {"agee": 0}}, "no column 'agee'. Did you mean"),
        ({"age": 1, "height": 2}, {"missing": [0]}, "missing= takes"),
    ],
)
def test_refusals(data, options, words):
    with pytest.raises(ort.InputError, match=words):
        taking("float[N,1] age, float[N,1] height").prepare(data, **options)


def test_tokens():
    session = taking("int64[B,T] input_ids, int32[B,T] attention_mask")
    one = {"input_ids": [5, 6, 7], "token_type_ids": [0] * 3, "attention_mask": [1, 1, 1]}
    batch = {name: [values, values] for name, values in one.items()}
    for tokens, rows in (one, 1), (batch, 2):
        arrays = {name: np.array(values) for name, values in tokens.items()}
        for data in tokens, collections.UserDict(tokens), arrays, [one] * rows:
            expected = np.array([[5, 6, 7]] * rows), np.ones((rows, 3), np.int32)
            assert_feed(session.prepare(data), input_ids=expected[0], attention_mask=expected[1])
    with pytest.raises(ort.InputError, match=r"'input_ids' has 1 values, .* row 1.*padding=True"):
        session.prepare({"input_ids": [[5, 6], [7]], "attention_mask": [[1, 1], [1]]})
    renamed = taking("int64[B,T] tokens")
    with pytest.raises(ort.InputError, match="columns="):  # They never make up a matrix.
        renamed.prepare(one)
    assert renamed.prepare(one, columns=["input_ids"])["tokens"].tolist() == [[5, 6, 7]]


def test_tokens_for_a_stream():
    session = ort.Session(
        models.build("""(int64[B,T] input_ids, int64[B,P] past) => (int64[B,A] present) {
            present = Concat<axis=1>(past, input_ids) }""")
    )
    stream = session.stream()
    for _ in range(2):
        (seen,) = stream.run(session.prepare({"input_ids": [5, 6], "attention_mask": [1, 1]}))
    assert seen.tolist() == [[5, 6, 5, 6]]


def test_a_large_matrix_takes_linear_memory():
    values = np.random.default_rng(0).random((50_001, 20))
    session, frame = taking("float[N,20] X"), pd.DataFrame(values)
    tracemalloc.start()
    feed = session.prepare(frame)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_feed(feed, X=values.astype(np.float32))
    assert peak < 1.5 * feed["X"].nbytes


def test_an_overflow_in_a_matrix():
    with pytest.raises(ort.InputError, match=r"Column 'b' has 1e\+40 in row 1"):
        taking("float[N,2] X").prepare(pd.DataFrame({"a": [1, 2], "b": [3, 1e40]}))


def test_a_lazy_frame_computes_only_what_is_needed():
    failing = pl.col("text").cast(pl.Int64).alias("number")
    frame = pl.LazyFrame({"a": [1], "text": ["x"]}).with_columns(failing)
    assert_feed(taking("float[N] a").prepare(frame), a=f32(1))
