"""Ordinary inputs in unusual forms, and what must be refused."""

import array as stdlib_array
import fractions
import sys

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from onnx import helper

import ort_cffi as ort

import models
from support import ROOT, WARM, assert_same, every_way, f32, isolated, need, run_process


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
    ("string[N]", np.array(["a\0", "b"], np.dtypes.StringDType()), strings("a\0", "b")),
    ("string[N]", strings(b"ab", "c"), strings("ab", "c")),
    ("string[N]", ["a\0b", "", b"\xff"], strings("a\0b", "", "\udcff")),
    ("string[N]", pd.Series(["a", "b"]), strings("a", "b")),
    ("int64[N]", [fractions.Fraction(2**60 + 1)], np.array([2**60 + 1])),
    ("string", "whole", np.array("whole", object)),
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
    ("string[N]", f32(1), "float32"),
]


@pytest.mark.parametrize(
    ("kind", "source", "expected"), ACCEPTED, ids=lambda value: value if type(value) is str else ""
)
def test_accepted(kind, source, expected):
    session = ort.Session(models.identity(kind))
    for _ in range(WARM):
        session(expected)
    for result in every_way(session, source):
        assert_same(result, expected)
    assert_same(ort.Tensor(source, expected.dtype).numpy().ravel(), expected.ravel())
    assert_same(session.stream({"y": "x"}, {"x": source}).run()[0], expected)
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


def test_containers_refuse_other_things():
    sequences = ort.Session(models.identity("seq(float[])"))
    for source, words in (
        (f32(1), "give a list"),
        ([np.ones(1)], "never cast"),
        (ort.Tensor(f32(1)), "got tensor"),
    ):
        with pytest.raises(ort.InputError, match=words):
            sequences(source)
    with pytest.raises(ort.InputError, match="same text"):
        ort.Value({"a": 1.0, b"a": 2.0})
    with pytest.raises(ort.InputError, match="type must be given"):
        ort.Value([])


def test_values_pass_between_sessions_and_own_their_memory():
    isolated("""
        insert = ort.Session(models.build(
            "(seq(float[]) s, float[] x) => (seq(float[]) y) { y = SequenceInsert(s, x) }"))
        value = []
        for step in range(3):
            x = np.full(40_000, step, "f")
            (value,) = insert.run_values([value, x])
            x[:] = -1
        del insert, x
        assert isinstance(value, ort.Value) and value.type.kind == "sequence"
        (items,) = ort.Session(models.identity("seq(float[])"))(value)
        assert [item[-1] for item in items] == [0, 1, 2]
    """)


def test_tensor_borrows_and_views_keep_it_alive():
    source = f32(1, 2)
    view = ort.Tensor(source).numpy()
    view[0] = 5
    assert source[0] == 5
    source.flags.writeable = False
    assert not ort.Tensor(source).numpy().flags.writeable
    isolated("""
        borrowed = ort.Tensor(np.full(99_999, 3.0)).numpy()[5:]
        owned = ort.Tensor.empty((2, 50_000), np.int32).numpy()
        owned[...] = 4
        exported = np.from_dlpack(ort.Tensor([5] * 9999))
        gc.collect()
        assert (borrowed == 3).all() and (owned == 4).all() and (exported == 5).all()
    """)


def test_tensor_details():
    tensor = ort.Tensor.empty((2, 3), "int4")
    tensor.fill([[1, -8, 7], [0, -1, 2]])
    assert (tensor.nbytes, repr(tensor)) == (3, "<Tensor int4 [2, 3] on cpu>")
    assert (
        tensor.numpy().tolist() == [[1, -8, 7], [0, -1, 2]] and not tensor.numpy().flags.writeable
    )
    assert tensor.to("cpu") is tensor and tensor.device.type == "cpu"
    assert ort.Tensor.empty(2, str).numpy().tolist() == ["", ""]
    for shape in (-1,), (1.5,), (2**40, 2**40), (2**50,):
        with pytest.raises(ort.OrtError):
            ort.Tensor.empty(shape, np.float32)
    with pytest.raises(ort.InputError, match="no tensors of complex"):
        ort.Tensor(np.ones(1, complex))


def test_softmax():
    scores = f32([1000, 1001, -np.inf], [0, 0, 0])
    low = 1 / (1 + np.e)
    result = ort.Tensor(scores).softmax(axis=1)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result.numpy(), [[low, 1 - low, 0], [1 / 3] * 3], rtol=1e-6)
    assert ort.Tensor(scores).softmax(0).numpy().tolist() == [[1, 1, 0], [0, 0, 1]]
    assert ort.Tensor(np.zeros((2, 0), np.float16)).softmax().shape == (2, 0)
    for tensor, axis in (ort.Tensor([1]), 0), (ort.Tensor(scores), 2):
        with pytest.raises(ort.InputError):
            tensor.softmax(axis)


def test_dlpack_shares_memory_both_ways():
    source = f32(1, 2)
    assert np.shares_memory(np.from_dlpack(ort.Tensor(OnlyDLPack(source))), source)
    assert not np.shares_memory(np.from_dlpack(ort.Tensor(source), copy=True), source)
    with pytest.raises(BufferError):
        ort.Tensor(["a"]).__dlpack__()


def test_sparse_is_checked_and_summed():
    repeated = scipy.sparse.coo_array((f32(1, 2), ([0, 0], [1, 1])), shape=(2, 2))
    assert (
        ort.Value(repeated).to_python().toarray().tolist() == [[0, 3], [0, 0]] and repeated.nnz == 2
    )
    for bad in ort.Coo(f32(1), [[5], [0]], (2, 2)), ort.Csr(f32(1), [0], [0, 2, 1], (2, 2)):
        with pytest.raises(ort.InputError, match="ind"):
            ort.Value(bad)
    session = ort.Session(models.passthrough(helper.make_sparse_tensor_type_proto(1, [2, 2])))
    assert session(repeated)[0].toarray().tolist() == [[0, 3], [0, 0]]


def test_sparse_without_scipy():
    isolated("""
        sys.modules["scipy"] = sys.modules["scipy.sparse"] = None
        back = ort.Value(ort.Coo(f32(2, 1), [[1, 0], [0, 2]], (2, 3))).to_python()
        assert (back.data.tolist(), back.coords.tolist(), back.shape) == ([1, 2], [[0, 1], [2, 0]], (2, 3))
    """)


def test_tensor_is_generic_to_a_type_checker(tmp_path):

    need("mypy")
    (tmp_path / "use.py").write_text(
        "import numpy as np, ort_cffi as ort\n"
        "good: ort.Tensor[np.float32] = ort.Tensor(np.zeros(2, np.float32)).softmax()\n"
        "made = ort.Tensor.empty([2], np.int64)\n"
        "bad: ort.Tensor[np.float32] = made\n"
        "ort.Session('m', thread=1)\n"
    )
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "use.py"]
    report = run_process(command, cwd=tmp_path, check=False, env={"MYPYPATH": str(ROOT)}).stdout
    assert [line.split(":")[1] for line in report.splitlines() if ": error" in line] == ["4", "5"]
