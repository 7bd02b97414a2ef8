"""Ordinary inputs in unusual forms, and what must be refused."""

import array as stdlib_array
import asyncio
import fractions

import ml_dtypes
import numpy as np
import pandas as pd
import pytest

import ort_cffi as ort

import models
from entry_points import as_a_streams_feed, every_way
from support import WARM, assert_same, f32


class OnlyDLPack:
    def __init__(self, source):
        self.__dlpack__, self.__dlpack_device__ = source.__dlpack__, source.__dlpack_device__


class OnlyArray:
    def __array__(self, dtype=None, copy=None):
        return f32(1, 2)


class Negated(OnlyDLPack):
    """Like PyTorch's lazily negated tensors, whose DLPack export has the wrong sign."""

    def __array__(self, dtype=None, copy=None):
        raise RuntimeError("resolve the negative bit")


def strings(*items):
    return np.array(items, object)


ACCEPTED = [
    ("float[N]", np.array([1, 2], ">f4"), f32(1, 2)),
    ("float[N]", [True, 2, np.float64(0.1), fractions.Fraction(1, 2)], f32(1, 2, 0.1, 0.5)),
    ("float[N]", [], f32()),
    ("float[N]", [np.inf, 10**30], f32(np.inf, 1e30)),
    ("float[N]", stdlib_array.array("f", [1, 2]), f32(1, 2)),
    ("float[N]", memoryview(f32(1, 2)), f32(1, 2)),
    ("float[N]", OnlyDLPack(f32(1, 2)), f32(1, 2)),
    ("float[N]", OnlyArray(), f32(1, 2)),
    ("float[N]", pd.Series(f32(1, 2)), f32(1, 2)),
    ("float[N]", np.ma.array(f32(1, 2)), f32(1, 2)),
    ("float[N]", np.broadcast_to(f32(1), 2), f32(1, 1)),
    ("float[N,2]", [f32(1, 2), (3, 4)], f32([1, 2], [3, 4])),
    ("float[N,2]", [np.array([0.1, 2]), np.array([3, 4], ">i2")], f32([0.1, 2], [3, 4])),
    ("float", 2.0, np.array(2, "f")),
    ("float", np.float32(2), np.array(2, "f")),
    ("float", f32(2), np.array(2, "f")),
    ("float", ort.Tensor(f32([2])), np.array(2, "f")),
    ("int64[N]", [2.0, 2**53 + 1], np.array([2, 2**53 + 1])),
    ("int64[N]", np.array([1], np.longlong), np.array([1])),
    ("uint64[N]", [2**64 - 1, 0], np.array([2**64 - 1, 0], np.uint64)),
    ("uint8[N]", b"ab", np.array([97, 98], np.uint8)),
    ("bool[N]", [0, 1, True], np.array([False, True, True])),
    ("bool[N]", np.array([0, 2, 255], np.uint8).view(bool), np.array([False, True, True])),
    ("bool[N]", np.full(50_000, 2, np.uint8).view(bool), np.ones(50_000, bool)),
    ("bfloat16[N]", [1.001, 2], np.array([1, 2], ml_dtypes.bfloat16)),
    ("bfloat16[N]", OnlyDLPack(ort.Tensor([3], "bfloat16")), np.array([3], ml_dtypes.bfloat16)),
    ("string[N]", np.array([b"ab", b"cd", b"e"]), strings("ab", "cd", "e")),
    ("string[N]", np.array(["ab", "🙂"]), strings("ab", "🙂")),
    ("string[N]", np.array(["ab", "é"], ">U2"), strings("ab", "é")),
    ("string[N]", strings(b"ab", "c"), strings("ab", "c")),
    ("string[N]", ["a\0b", "", b"\xff"], strings("a\0b", "", "\udcff")),
    ("string[N]", pd.Series(["a", "b"]), strings("a", "b")),
    ("int64[N]", [fractions.Fraction(2**60 + 1)], np.array([2**60 + 1])),
    ("string", "whole", np.array("whole", object)),
    ("string[N]", np.array(["a\0", "b"], np.dtypes.StringDType()), strings("a\0", "b")),
]

REFUSED = [
    ("int64[N]", [1.9], "1.9, which does not fit in int64"),
    ("int64[N]", [np.nan], "nan"),
    ("int64[N]", [10**5000], "huge"),
    ("uint8[N]", [-1], "-1"),
    ("uint64[N,1]", [np.array([-1])], "do not fit"),
    ("int64[N,1]", [np.array([1.5])], "do not fit"),
    ("float[N,1]", [np.array([1e40])], "do not fit"),
    ("bool[N]", [2], "2, which does not fit"),
    ("float[N]", ["3"], "'3', which is not a real number"),
    ("float[N]", [None], "None"),
    ("float[N]", [1j], "not a real number"),
    ("float[N]", [1e40], "does not fit"),
    ("float16[N]", [70000], "does not fit"),
    ("float8e4m3fn[N]", [1000], "does not fit"),
    ("float8e4m3fn[N]", [np.inf], "does not fit"),
    ("float[N]", np.ones(2), "never cast"),
    ("float[N]", np.ones(2, complex), "complex128"),
    ("float[N]", strings(1.0), "object"),
    ("int64[N]", np.array([1], "m8[s]"), "timedelta"),
    ("float[N]", np.ma.array(f32(1, 2), mask=[0, 1]), "masked"),
    ("float[N,2]", [np.ma.array(f32(1, 2), mask=[0, 1])], "masked"),
    ("float[N,2]", [[1, 2], [3]], "lengths differ"),
    ("float[N]", Negated(f32(1, 2)), "negative bit"),
    ("float[N]", {1, 2}, "type set"),
    ("float", f32(1, 2), "2 elements for a scalar"),
    ("string[N]", strings("a", None), "None"),
    ("string[N]", [1, 1], "1, which is not a str"),
    ("string[N]", ["a", "\ud800"], "surrogate"),
    ("int64[N]", [fractions.Fraction(10**17 + 1, 10**17)], "does not fit"),
    ("double[N]", [fractions.Fraction(10**400)], "does not fit"),
    ("float[N]", [np.finfo(np.longdouble).max], "does not fit"),
    ("string[N]", f32(1), "float32"),
]


@pytest.mark.parametrize(
    ("kind", "source", "expected"), ACCEPTED, ids=lambda value: value if type(value) is str else ""
)
def test_accepted(kind, source, expected):
    model = models.identity(kind)
    session = ort.Session(model)
    for _ in range(WARM):
        session(expected)
    for result in every_way(model, source, session):
        assert_same(result, expected)
    assert_same(ort.Tensor(source, expected.dtype).numpy().ravel(), expected.ravel())
    constant = models.build(
        f"() => ({kind} y) {{ y = Identity(w) }}",
        w=np.full_like(expected, expected.flat[:1].tolist() or 0),
    )
    assert_same(ort.Session(constant, initializers={"w": source})()[0], expected)


@pytest.mark.parametrize(
    ("kind", "source", "words"), REFUSED, ids=lambda value: value if type(value) is str else ""
)
def test_refused(kind, source, words):
    session = ort.Session(models.identity(kind))
    [info] = session.inputs
    clean = np.full(
        [size or 2 for size in info.shape], "a" if info.dtype == object else 1, info.dtype
    )
    for _ in range(WARM):
        session(clean)
    constant = models.build(f"() => ({kind} y) {{ y = Identity(w) }}", w=clean)
    entries = [
        lambda: session.run({"x": source}),
        lambda: session(source),
        lambda: session.run_values([source]),
        lambda: asyncio.run(session.run_async([source])),
        lambda: next(as_a_streams_feed(models.identity(kind), source)),
        lambda: session.bind({"x": source}),
        lambda: session.stream({"y": "x"}, {"x": source}),
        lambda: ort.Session(constant, initializers={"w": source}),
    ]
    for entry in entries + [lambda: ort.Tensor(source, info.dtype)] * bool(info.shape):
        with pytest.raises(ort.InputError, match=words):
            entry()


def test_list_that_holds_itself():
    endless = []
    endless.append(endless)
    with pytest.raises(ort.InputError, match="too deeply"):
        ort.Tensor(endless)


def test_dlpack_shares_memory_both_ways():
    source = f32(1, 2)
    assert np.shares_memory(ort.Tensor(OnlyDLPack(source)).numpy(), source)
    assert np.shares_memory(np.from_dlpack(ort.Tensor(source)), source)
    assert not np.shares_memory(np.from_dlpack(ort.Tensor(source), copy=True), source)
    with pytest.raises(BufferError):
        ort.Tensor(["a"]).__dlpack__()
