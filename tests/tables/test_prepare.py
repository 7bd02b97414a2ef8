"""`Session.prepare`: the forms of a table, and which columns go to which inputs."""

import asyncio
import collections
import datetime
import functools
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


KEYED = [dict, as_records]
FORMS = [*FRAMES, *KEYED]


def fresh(inputs):
    """A session that has seen no frame."""
    return taking.__wrapped__(inputs)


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
    encoded = narwhals.from_native(pa.table({n: table[n].dictionary_encode() for n in columns}))
    yield {name: encoded[name] for name in columns}
    yield pd.DataFrame(columns, dtype=object, index=[7] * len(table))
    yield table.to_pandas(types_mapper=pd.ArrowDtype)
    nullable = {pa.int64(): pd.Int64Dtype(), pa.float64(): pd.Float64Dtype()}
    frame = table.to_pandas(types_mapper=(nullable | {pa.bool_(): pd.BooleanDtype()}).get)
    yield from (frame, frame.astype("category"), frame[::-1].copy()[::-1])
    yield [
        {key: row[key] for key in reversed(row) if row[key] is not None or key == "f"}
        for row in records
    ]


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
    session, columns = fresh("float[N,3] X"), {"c": [1, 2], "a": [0.5, None], "b": [True, False]}
    wider = form({"id": ["p", "q"]} | columns)
    if form in FRAMES:
        assert_feed(session.prepare(form(columns)), X=f32([1, 0.5, 1], [2, np.nan, 0]))
        with pytest.raises(ort.InputError, match=r"3 a row, but got 4 .*'id', 'c'.* columns="):
            session.prepare(wider)
    feed = session.prepare(wider, columns=["a", "b", "c"], missing=7)
    assert_feed(feed, X=f32([0.5, 1, 1], [7, 0, 2]))
    for too_few in ["a", "b"], ["a"]:
        with pytest.raises(ort.InputError, match=f"3 a row, but got {len(too_few)}"):
            session.prepare(wider, columns=too_few)


@pytest.mark.parametrize("form", FRAMES)
def test_an_input_named_like_one_of_its_columns(form):
    session = fresh("float[N,2] x")
    assert_feed(session.prepare(form({"w": [1, 2], "x": [3, 4]})), x=f32([1, 3], [2, 4]))
    assert_feed(session.prepare(form({"w": [1], "x": [[3, 4]]})), x=f32([3, 4]))
    assert_feed(session.prepare({"w": 1, "x": [3, 4]}), x=f32([3, 4]))
    with pytest.raises(ort.InputError, match="another order"):
        session.prepare(form({"x": [3, 4], "w": [1, 2]}))


@pytest.mark.parametrize("signature", ["float[N,2] X", "float[N,M] X", "float[N,2] a"])
def test_keys_have_no_order(signature):
    session, record = taking(signature), {"b": 2, "a": 1}
    row = collections.namedtuple("Row", record)(**record)
    for data in record, [record], row, pd.Series(record), {"b": [2, 2], "a": [1, 1]}:
        with pytest.raises(ort.InputError, match=r"no order.*'b', 'a' with columns="):
            session.prepare(data)
        (matrix,) = session.prepare(data, columns=["a", "b"]).values()
        assert matrix[0].tolist() == [1, 2]


@pytest.mark.parametrize("rows", [1, 2, 3])
@pytest.mark.parametrize(
    "shape", ["[N]", "[N,1]", "[N,2]", "[1,2]", "[2]", "[N,1,2]", "[N,M]", "[]"]
)
def test_plain_records_give_what_a_frame_does(shape, rows):
    def outcome(data, columns, **options):
        try:
            feed = session.prepare(data, columns=columns, **options)
        except ort.InputError as error:
            return str(error)
        return {name: (array.dtype, array.tolist()) for name, array in feed.items()}

    session = taking(f"float{shape} x, float{shape} y, int32[N] i, string[N,1] s")
    record = {"a": 0.5, "b": 1, "c": 2.5, "d": 3, "i": 4, "s": "t"}
    records = [{key: value * row for key, value in record.items()} for row in range(1, rows + 1)]
    for columns in {"x": "a", "y": "d"}, {"x": ["b", "a"], "y": ["c", "d"]}:
        expected = outcome(pl.LazyFrame(records), columns)
        assert outcome(records, columns, missing=0) == expected
        for data in records, pd.DataFrame(records), pa.Table.from_pylist(records):
            assert outcome(data, columns) == expected


def test_one_key_needs_no_order():
    assert_feed(taking("float[N,2] X").prepare({"features": [1, 2]}), X=f32([1, 2]))


@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize("form", FRAMES)
def test_frames_must_agree_on_their_order(form, rows):
    session, a, b = fresh("float[N,2] X"), [1] * rows, [2] * rows
    with pytest.raises(ort.InputError, match="'text'"):  # A frame that fails sets no order.
        session.run(form({"b": ["text"] * rows, "a": a}))
    session.run(pd.DataFrame({"a": a, "b": b}))
    turned = form({"b": b, "a": a})
    with ort.Batcher(session) as batcher:
        for route in session.prepare, session.run, batcher.run, lambda x: session.prepare({"X": x}):
            with pytest.raises(ort.InputError, match="another order before: 'a', 'b'"):
                route(turned)
    assert session.prepare(turned, columns=["a", "b"])["X"][0].tolist() == [1, 2]
    assert session.prepare(form({"a": a, "b": b}))["X"][0].tolist() == [1, 2]
    assert session.prepare(form({"b": b, "c": a}))["X"][0].tolist() == [2, 1]


def plain_routes(session, batcher):
    """The ways in which a frame is given as one input's array."""
    by_name = session.run, batcher.run, lambda feed: asyncio.run(session.run_async(feed))
    return [
        session,
        lambda frame: session.run([frame]),
        *(lambda frame, run=run: run({"X": frame}) for run in by_name),
    ]


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_a_frame_that_is_given_as_an_array_must_agree_too(form):
    session, a, b = fresh("float[N,2] X"), f32(1), f32(2)
    with ort.Batcher(session) as batcher:
        for route in plain_routes(session, batcher):
            route(form({"a": a, "b": b}))
            with pytest.raises(ort.InputError, match="another order before: 'a', 'b'"):
                route(form({"b": b, "a": a}))
    with pytest.raises(ort.InputError, match="another order before: 'a', 'b'"):
        session.run(form({"b": b, "a": a}))


@pytest.mark.parametrize("wrap", [lambda table: table, narwhals.from_native])
def test_a_stored_index_is_no_part_of_an_array(wrap):
    session = fresh("float[N,2] X")
    frame = pd.DataFrame({"a": f32(1, 2), "id": f32(7, 9)}).set_index("id")
    with ort.Batcher(session) as batcher:
        for route in plain_routes(session, batcher):
            with pytest.raises(ort.InputError, match=r"pandas index.*'id'.*prepare"):
                route(wrap(pa.Table.from_pandas(frame)))


def test_an_unnamed_index_is_known_without_its_metadata():
    session = fresh("float[N,2] X")
    frame = pl.DataFrame({"a": f32(1, 2), "__index_level_0__": f32(7, 9)})  # As from Parquet.
    with ort.Batcher(session) as batcher:
        for route in plain_routes(session, batcher):
            with pytest.raises(ort.InputError, match=r"pandas index.*'__index_level_0__'"):
                route(frame)


def test_a_frame_that_fails_as_an_array_sets_no_order():
    session = fresh("float[N,2] X")
    with ort.Batcher(session) as batcher:
        for route in plain_routes(session, batcher):
            with pytest.raises(ort.InputError, match="never cast"):
                route(pd.DataFrame({"b": ["text"], "a": f32(1)}))
    assert session(pd.DataFrame({"a": f32(1), "b": f32(2)}))[0].tolist() == [[1, 2]]


def test_more_columns_of_one_name_are_no_other_order():
    session, series = fresh("float[N,M] X"), pd.Series(f32(1), name="a")
    for count in 2, 3:
        assert session(pd.concat([series] * count, axis=1))[0].shape == (1, count)


def test_a_stream_knows_the_order_that_its_session_saw():
    session = ort.Session(
        models.build("""(float[N,2] X, float[1] s) => (float[N,2] y, float[1] t) {
            y = Neg(X) t = Neg(s) }""")
    )
    frame = pd.DataFrame({"a": [1], "b": [2]})
    session.stream({"t": "s"}).run(frame)
    with pytest.raises(ort.InputError, match="another order"):
        session.stream({"t": "s"}).run(frame[["b", "a"]])


@pytest.mark.parametrize("kind", [dict, functools.partial(collections.defaultdict, float)])
def test_a_key_that_a_record_lacks(kind):
    named, matrix = taking("float[N] age, float[N] visits"), taking("float[N,2] X")
    whole, order = kind(age=1, visits=2), ["age", "visits"]
    for other in kind(age=3), kind(age=3, visist=4):
        for session, columns in (named, None), (matrix, order):
            for records in [whole, other], [other, whole], [other], other:
                with pytest.raises(ort.InputError, match="'visits'"):
                    session.prepare(records, columns=columns)
                with pytest.raises(ort.InputError, match="'visits'"):
                    session.prepare(records, columns=columns, missing={"age": 0})
                feed = session.prepare(records, columns=columns, missing={"visits": 7})
                assert [3, 7] in np.column_stack(list(feed.values())).tolist()
        assert named.prepare([other, whole], missing=7)["visits"].tolist() == [7, 2]
        assert matrix.prepare(other, columns=order, missing=7)["X"].tolist() == [[3, 7]]
        with pytest.raises(ort.InputError, match="no column 'visits'"):
            named.prepare(other, missing=7)


def test_missing_never_stands_for_a_column_that_is_there():
    with pytest.raises(ort.InputError, match="no column 'a_b'"):
        taking("float[N] a_b, float[N] c").prepare({"a b": 1, "c": 2}, missing={"a_b": 0})
    with pytest.raises(ort.InputError, match="no column 'X'"):
        taking("float[N] X").prepare({"a": 1}, missing={"X": 3})


def test_an_optional_input_that_only_a_later_record_has():
    session = taking("float[N] x, optional(float[N]) extra")
    with pytest.raises(ort.InputError, match="Row 0 lacks the key 'extra'"):
        session.prepare([{"x": 1, "id": 1}, {"x": 2, "extra": 3}])


@pytest.mark.parametrize("rows", [1, 3])
def test_an_index_that_arrow_has_stored_is_no_feature(rows):
    frame = pd.DataFrame({"a": 1.0, "b": 2.0}, pd.Index([7, 9, 20][:rows], name="id", dtype="i4"))
    table, session = pa.table(frame), taking("float[N,M] X")
    assert "id" in table.column_names
    unnamed = pl.from_arrow(pa.table(frame.rename_axis(None)))
    for data in table, table.to_batches()[0], narwhals.from_native(table), {"X": table}, unnamed:
        assert session.prepare(data)["X"].tolist() == [[1, 2]] * rows
    assert session.prepare(table, columns=["id", "a"])["X"][0].tolist() == [7, 1]


@pytest.mark.parametrize("form", FRAMES)
def test_a_frame_inside_a_dict(form):
    session, huge = taking("int64[N,2] X, float[N] k"), 2**60 + 1
    frame = form({"a": [huge, 0], "b": [2.0, None]})
    feed = session.prepare({"X": frame, "k": [1, 2]}, missing={"X": 3})
    assert_feed(feed, X=np.array([[huge, 2], [0, 3]]), k=f32(1, 2))


@pytest.mark.parametrize("form", FRAMES)
def test_a_frame_of_one_row_is_held_to_the_same_rules(form):
    session, huge = taking("int64[N,1] i, float[N] f"), 2**60 + 1
    assert_feed(session.prepare(form({"f": [0.5], "i": [huge]})), i=np.array([[huge]]), f=f32(0.5))
    assert session.prepare(form({"f": [np.nan], "i": [1]}), missing=3)["f"] == 3
    for bad in 1.5, None, "1", datetime.datetime(2020, 1, 2), datetime.timedelta(1):
        with pytest.raises(ort.InputError, match="Column 'i' has"):
            session.prepare(form({"f": [0.5], "i": [bad]}))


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


def test_a_weight_takes_only_a_column_that_is_chosen_for_it():
    session = ort.Session(
        models.build("(float[N] x, float[1] w) => (float[N] y) { y = Add(x, w) }", w=f32(1))
    )
    assert session.run(pd.DataFrame({"x": [1]}))[0] == 2
    record = {"x": 1, "w": 5}
    for data in pd.DataFrame([record]), pa.table({"x": [1, 1], "w": [5, 5]}):
        assert session.prepare(data).keys() == {"x"}
    assert session.run(pd.DataFrame([record]))[0] == 2
    assert session.run(session.prepare(record, columns={"w": "w"}))[0] == 6
    assert session.run(session.prepare({"w": 5}, columns=["w"]))[0] == 6
    # `run` would feed such a key, so leaving it out could be as wrong as feeding it.
    for data in record, [record], {"x": f32(1), "w": f32(5)}, {"w": 5}:
        with pytest.raises(ort.InputError, match=r"'w' .* a weight.*columns=\{'w': 'w'\}"):
            session.prepare(data)


@pytest.mark.parametrize("missing", [None, 9])
def test_a_frame_gives_the_same_rows_whatever_its_length(missing):
    session = taking("float[N,2] X, int64[N] id, string[N,1] city")
    frame = pd.DataFrame({"a": np.arange(100) / 7, "b": f32(1, np.nan).repeat([4, 96])})
    frame = frame.assign(id=2**60 + frame.index, city="Oslo", flag=True, day=pd.Timestamp(0))
    for chosen in {"X": ["b", "a"]}, {"X": ["a", "id"], "id": "flag"}:
        whole = session.prepare(frame, columns=chosen, missing=missing)
        for rows in 1, 2, 5, 32, 33:
            feed = session.prepare(frame[:rows], columns=chosen, missing=missing)
            assert_feed(feed, **{name: array[:rows] for name, array in whole.items()})


def test_columns_may_be_any_iterable():
    feed = taking("float[N,2] X").prepare({"a": 1, "b": 2}, columns=reversed(["a", "b"]))
    assert_feed(feed, X=f32([2, 1]))


def test_values_that_pass_through():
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
