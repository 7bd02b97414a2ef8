"""The values in a column: nulls, exactness and vectors."""

import datetime
from decimal import Decimal

import ml_dtypes
import narwhals
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ort_cffi as ort

from signatures import taking
from support import assert_same, f32

HUGE = 2**60 + 1
DAY = datetime.date(2020, 1, 2)
ARROW_CATEGORIES = pa.chunked_array([pa.array(["a", None]).dictionary_encode()])


def column(declared, values, **options):
    return taking(f"{declared} x").prepare({"x": values}, **options)["x"]


@pytest.mark.parametrize(
    ("declared", "values"),
    [
        ("int64", [1, None]),
        ("int64", [1, np.nan]),
        ("int64", np.array([1, np.nan])),
        ("int32", pd.Series([1, None], dtype="Int64")),
        ("int64", pl.Series([1.0, np.nan])),
        ("int64", np.ma.masked_array([1, 2], [False, True])),
        ("bool", pd.Series([True, None], dtype="boolean")),
        ("string", pd.Series(["a", None])),
        ("string", pd.Series(["a", None], dtype="string")),
        ("string", ["a", np.nan]),
        ("string", pl.Series(["a", None], dtype=pl.Categorical)),
        ("string", ARROW_CATEGORIES),
        ("string", narwhals.from_native(ARROW_CATEGORIES, series_only=True)),
        ("string", ARROW_CATEGORIES.chunk(0)),
        ("string", pd.Series(pd.arrays.ArrowExtensionArray(ARROW_CATEGORIES))),
    ],
)
def test_a_null_needs_a_value(declared, values):
    with pytest.raises(ort.InputError, match=r"Column 'x' has a null in row 1.* missing="):
        column(f"{declared}[N]", values)
    filler, misfit = ("", 0) if declared == "string" else (0, 0.5)
    before = repr(values)
    assert column(f"{declared}[N]", values, missing=filler).tolist() in ([1, 0], ["a", ""])
    assert repr(values) == before
    with pytest.raises(ort.InputError, match=f"missing={misfit} is no {declared}"):
        column(f"{declared}[N]", values, missing=misfit)


@pytest.mark.parametrize(
    "values",
    [
        [1, None],
        [1.0, np.nan],
        f32(1, np.nan),
        [Decimal(1), Decimal("NaN")],
        pd.Series([1, pd.NA]),
        pd.Series([1, None], dtype="Sparse[float64]"),
        pl.Series([True, None]),
        pl.Series([1, None], dtype=pl.Int128),
        pa.chunked_array([[Decimal(1)], [None]], pa.decimal128(3)),
        pd.Series(pd.arrays.ArrowExtensionArray(pa.array([1, None]).dictionary_encode())),
    ],
)
def test_a_null_is_nan_for_a_float(values):
    np.testing.assert_array_equal(column("float[N]", values), f32(1, np.nan), strict=True)
    assert_same(column("float[N]", values, missing=-1), f32(1, -1))
    assert np.isnan(column("float[N]", values)[1])


def test_a_null_among_the_categories_of_a_frame_inside_a_dict():
    table = pa.table({"a": ARROW_CATEGORIES})
    for frame in table, narwhals.from_native(table), table.to_pandas(types_mapper=pd.ArrowDtype):
        assert column("string[N,1]", frame, missing="?").tolist() == [["a"], ["?"]]


def test_nulls_in_one_record():
    for null in None, np.nan:
        assert (
            column("float[N]", null, missing=3) == column("float[N]", null, missing={"x": 3}) == 3
        )


@pytest.mark.parametrize(
    ("declared", "values", "found"),
    [
        ("int64", np.array([1, 1.5]), "1.5"),
        ("int64", np.array([1, np.inf]), "inf"),
        ("int64", np.array([1, 2**63], np.uint64), str(2**63)),
        ("int64", np.array([1, 2.0**63]), "9.22"),
        ("uint8", pd.Series([1, -1]), "-1"),
        ("int32", pl.Series([1, 2**31]), str(2**31)),
        ("bool", np.array([1, 2]), "2"),
        ("float", np.array([1, 1e40]), "1e\\+40"),
        ("float16", np.array([1, 70000]), "70000"),
        ("float", [1, 1e40], "1e\\+40"),
        ("float", [1, 10**5000], "a huge integer"),
        ("float", [1, "2"], "'2'"),
        ("float", [1, 2j], "2j"),
        ("float", [1, Decimal("1e400")], "Decimal"),
        ("int64", [1, Decimal("1.00000000000000000001")], "Decimal"),
        ("string", pd.Series(["a", 2]), "2"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_values_that_do_not_fit(declared, values, found):
    with pytest.raises(ort.InputError, match=f"Column 'x' has {found}.* in row 1"):
        column(f"{declared}[N]", values)
    last = list(values)[1]
    with pytest.raises(ort.InputError, match="Column 'x' has"):
        column(f"{declared}[N]", last)


@pytest.mark.parametrize("declared", ["int64", "double", "string"])
def test_dates_are_refused(declared):
    nanoseconds = np.array([DAY], "M8[ns]")
    for values in (
        *(DAY, [DAY], pl.Series([DAY]), pa.chunked_array([[DAY]]), pd.Series(nanoseconds)),
        *(nanoseconds, [nanoseconds], [nanoseconds, None], nanoseconds - nanoseconds),
        pd.Series(nanoseconds).dt.tz_localize("UTC"),
    ):
        with pytest.raises(ort.InputError, match="Convert it"):
            column(f"{declared}[]", values, missing="" if declared == "string" else 0)


def test_unusual_numbers():
    assert column("int8[N]", np.array([-128, 127])).tolist() == [-128, 127]
    assert column("int64[N]", [Decimal(HUGE), 2.0, True]).tolist() == [HUGE, 2, 1]
    assert column("int64[N]", pd.Series([30, 10], dtype="category")).tolist() == [30, 10]
    assert_same(column("float[N]", np.array([1, 2], ">f8")), f32(1, 2))
    narrow = column("bfloat16[N]", pd.Series([1.001, None]), missing=2)
    assert_same(narrow, np.array([1, 2], ml_dtypes.bfloat16))
    assert_same(column("float[N]", narrow), f32(1, 2))


def vector_columns(rows):
    arrow = pa.array(rows)
    yield from (rows, pd.Series(rows), pl.Series(rows), pa.chunked_array([arrow[:1], arrow[1:]]))
    yield pd.Series(rows, dtype=pd.ArrowDtype(arrow.type))
    yield pd.Series([None if row is None else np.array(row) for row in rows])


def test_vectors_are_stacked():
    for values in vector_columns([[1.0, 2.0], [3.0, 4.5]]):
        assert_same(column("float[N,2]", values), f32([1, 2], [3, 4.5]))
    for values in vector_columns([[[1], [2]], [[3], [4]]]):
        assert_same(column("float[N,2,1]", values), f32([[1], [2]], [[3], [4]]))
    for values in vector_columns([["a", "b"], ["c", "d"]]):
        assert column("string[N,2]", values).tolist() == [["a", "b"], ["c", "d"]]
    for values in vector_columns([[1, 2], [3, 4], [5]]):
        with pytest.raises(ort.InputError, match="1 values, among vectors of 2, in row 2"):
            column("float[N,M]", values)


def test_nulls_in_vectors():
    rows = [[1, HUGE], [HUGE, None], None]
    for values in *vector_columns(rows), pl.Series(rows, dtype=pl.Array(pl.Int64, 2)):
        with pytest.raises(ort.InputError, match="null in row 1"):
            column("int64[N,2]", values)
        assert column("int64[N,2]", values, missing=0).tolist() == [[1, HUGE], [HUGE, 0], [0, 0]]
        assert np.isnan(column("float[N,2]", values)).tolist() == [[0, 0], [0, 1], [1, 1]]


def test_a_list_that_holds_itself():
    endless = []
    endless.append(endless)
    with pytest.raises(ort.InputError, match="too deeply"):
        column("float[]", endless)


def test_a_plain_run_takes_only_categories_that_cannot_be_misread():
    numbers = pa.table({"a": pa.array([5.0, 7.0]).dictionary_encode()})
    texts = pa.table({"a": ARROW_CATEGORIES})
    for declared, table in ("double", numbers), ("string", texts):
        session = taking(f"{declared}[] x")
        for source in table, table["a"], narwhals.from_native(table):
            with pytest.raises(
                ort.InputError, match=r"categories; give it through session\.prepare"
            ):
                session.run({"x": source})
    with pytest.raises(ort.InputError, match="categories"):
        taking("double[] x")(numbers.to_pandas())
    for source in texts[:1], texts[:1].to_pandas():
        assert taking("string[] x")(source)[0].tolist() == [["a"]]
