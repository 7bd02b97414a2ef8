"""Operators that random graphs do not reach: what their rules say, against what the runtime does."""

import ast
import re

import numpy as np
import pytest

import ort_cffi as ort
from ort_cffi.serving.independence.graphs import row_axes
from ort_cffi.session import runner_of

import models
from support import runtime_is_at_least

RANDOM = np.random.default_rng(0)
DTYPES = {
    "float": np.float32,
    "int32": np.int32,
    "int64": np.int64,
    "uint8": np.uint8,
    "bool": bool,
}
# The range of an input's whole numbers, by its name.
RANGES = {"mask": (0, 2), "ends": (1, 4), "lengths": (0, 4), "ids": (0, 3), "past_ends": (1, 3)}
if not runtime_is_at_least(32):  # Runtime 1.24's RNN reads before its buffer for an empty sequence.
    RANGES["lengths"] = 1, 4


def draw(kind, shape, name=""):
    if kind == "float":
        return RANDOM.normal(size=shape).astype(np.float32)
    return RANDOM.integers(*RANGES.get(name, (0, 200)), shape).astype(DTYPES[kind])


def session_of(inputs, body, opset=23):
    """`ms.` and `ml.` are domains, <float 2,3> is a random weight, and <int64 = [1]> a constant."""
    weights = {}

    def weight(found):
        kind, is_given, numbers = found.groups()
        value = ast.literal_eval(numbers if is_given else f"[{numbers}]")
        name = f"w{len(weights)}"
        weights[name] = np.array(value, DTYPES[kind]) if is_given else draw(kind, value)
        return name

    body = re.sub(rf"<({'|'.join(DTYPES)}) (= )?([^>]*)>", weight, body)
    body = body.replace("ms.", "com.microsoft.").replace("ml.", "ai.onnx.ml.")
    outputs = ", ".join(dict.fromkeys(re.findall(r"\by\d?\b", body)))
    model = models.build(f"({inputs}) => ({outputs}) {{ {body} }}", opset, **weights)
    return ort.Session(model, threads=1)


def input_axes(session):
    return {info.name: info.dim_names.index("N") for info in session.inputs if None in info.shape}


def verdicts(session):
    return row_axes(runner_of(session).model, input_axes(session))


X, QKV = "float[N,3,16] x", "float[N,3,16] q, float[N,3,16] k, float[N,3,16] v"
HEADS = "float[N,2,3,8] q, float[N,2,3,8] k, float[N,2,3,8] v"
PAST = "float[N,2,2,8] past_k, float[N,2,2,8] past_v"
ATTENTION = "y = ms.Attention<num_heads=2%s>(x, <float 16,48>, <float 48>%s)"
MULTI_HEAD = "ms.MultiHeadAttention<num_heads=2>(q, k, v"
TABLES = "<float 3,8>, <float 3,8>, <float 3,8>, <float 8>, <float 8>"
ROTARY = "y = ms.RotaryEmbedding<num_heads=2%s>(x, %s, <float 9,4>, <float 9,4>)"
BYTES, IMAGE = "uint8[N,3,4] a", "uint8[N,2,4,4] a"
Q = "<float = 0.02>, <uint8 = 100>"
Q_OUT = "<float = 0.1>, <uint8 = 120>"

WORDS = f"{X}, int64[N,3] words"
LAST = (
    "s = Shape(x)  n = Gather(s, <int64 = 0>)  l = Gather(s, <int64 = 1>)  f = Flatten<axis=2>(x)"
    "  r = Range(<int64 = 0>, n, <int64 = 1>)  a = ArgMax<axis=1, keepdims=0>(words)  %s  y = %s"
)
COLUMNS = "u = Unsqueeze(r, <int64 = [1]>)  v = Unsqueeze(a, <int64 = [1]>)"
RESHAPE = "s = Shape(x)  n = Slice(s, %s)  t = Concat<axis=0>(n, <int64 = [-1]>)  y = Reshape(x, t)"

INDEPENDENT = [
    (X, ATTENTION % ("", "")),
    (f"{X}, int32[N] ends", ATTENTION % ("", ", ends")),
    (f"{X}, int32[N,3] mask", ATTENTION % (", unidirectional=1", ", mask")),
    (f"{X}, int32[N,3,3] mask, float[N,2,3,3] bias", ATTENTION % ("", ", mask, , bias")),
    (X, ATTENTION % ("", ", , , <float 1,2,3,3>")),
    (f"{X}, float[2,N,2,2,8] past", "y1, " + ATTENTION % ("", ", , past")),
    (f"{QKV}, int32[N,3] mask", f"y = {MULTI_HEAD}, <float 48>, mask)"),
    (f"{QKV}, int32[N] ends, float[N,1,3,3] bias", f"y = {MULTI_HEAD}, , ends, bias)"),
    (QKV, f"y = {MULTI_HEAD}, , , <float 1,2,3,3>)"),
    (f"{QKV}, {PAST}", f"y, y1, y2 = {MULTI_HEAD}, , , , past_k, past_v)"),
    (
        f"float[N,1,48] q, {PAST}, int32[N] past_ends",
        "y, y1, y2 = ms.GroupQueryAttention<num_heads=2, kv_num_heads=2>"
        "(q, , , past_k, past_v, past_ends, <int32 = 3>)",
    ),
    (
        "int32[N,3] ids, int32[N,3] mask",
        f"y, y1, y2 = ms.EmbedLayerNormalization(ids, mask, {TABLES}, mask, ids)",
    ),
    (
        "int32[N,3] ids",
        f"y, y1 = ms.EmbedLayerNormalization(ids, ids, {TABLES}, , <int32 = [[2, 1, 0]]>)",
    ),
    (f"{X}, int64[N,3] ids", ROTARY % ("", "ids")),
    ("float[N,2,3,8] x, int64[N,3] ids", ROTARY % (", interleaved=1", "ids")),
    (X, ROTARY % ("", "<int64 = [2]>")),
    (f"{HEADS}, bool[N,1,3,3] mask", "y = Attention(q, k, v, mask)"),
    (QKV, "y = Attention<q_num_heads=2, kv_num_heads=2>(q, k, v, <float 3,3>)"),
    (f"{HEADS}, {PAST}", "y, y1, y2 = Attention<is_causal=1>(q, k, v, , past_k, past_v)"),
    ("float[N,2,3,8] x, int64[N,3] ids", "y = RotaryEmbedding(x, <float 9,4>, <float 9,4>, ids)"),
    ("float[N,2,3,8] x, float[N,3,4] cos", "y = RotaryEmbedding(x, cos, cos)"),
    (X, "y, , , y1 = ms.SkipLayerNormalization(x, x, <float 16>, <float 16>)"),
    (X, "y = ms.SkipSimplifiedLayerNormalization(x, <float 1,3,16>, <float 16>)"),
    (X, "y = ms.FusedMatMul<transB=1>(x, x)  y1 = ms.FusedMatMul<transA=1>(x, <float 3,2>)"),
    (X, "y = ms.BiasGelu(x, <float 16>)  y1 = ms.FastGelu(x)  y2 = ms.QuickGelu(x)"),
    (
        X,
        "y = ms.MatMulNBits<K=16, N=2, block_size=16, accuracy_level=4>(x, <uint8 2,1,8>, <float 2>)",
    ),
    (BYTES, f"y = ms.QLinearAdd(a, {Q}, <uint8 4>, {Q}, {Q_OUT})"),
    (BYTES, f"y = ms.QLinearMul(a, {Q}, a, {Q}, {Q_OUT})"),
    (BYTES, f"y = ms.QLinearSigmoid(a, {Q}, {Q})  y1 = ms.QLinearLeakyRelu(a, {Q}, {Q})"),
    (BYTES, f"y = QLinearMatMul(a, {Q}, <uint8 4,2>, {Q}, {Q_OUT})"),
    (BYTES, "y = MatMulInteger(a, <uint8 4,2>, <uint8 = 3>, <uint8 2>)"),
    (BYTES, f"y = ms.QLinearConcat<axis=1>({Q_OUT}, a, {Q}, a, {Q_OUT})"),
    ("uint8[N,4] a", f"y = ms.QGemm<transB=1>(a, {Q}, <uint8 2,4>, {Q}, <int32 2>, {Q_OUT})"),
    (IMAGE, f"y = QLinearConv(a, {Q}, <uint8 3,2,2,2>, {Q}, {Q_OUT})"),
    (IMAGE, "y = ConvInteger(a, <uint8 3,2,2,2>, <uint8 = 3>)"),
    (IMAGE, f"y = ms.QLinearAveragePool<kernel_shape=[2,2], channels_last=1>(a, {Q}, {Q})"),
    (IMAGE, f"y = ms.QLinearGlobalAveragePool(a, {Q}, {Q})"),
    (
        "float[3,N,2] x, int32[N] lengths, float[2,N,1] h",
        'y, y1, y2 = LSTM<hidden_size=1, direction="bidirectional">'
        "(x, <float 2,4,2>, <float 2,4,1>, , lengths, h, h)",
    ),
    (
        "float[3,N,2] x, int32[N] lengths, float[1,N,1] h",
        "y, y1 = GRU<hidden_size=1>(x, <float 1,3,2>, <float 1,3,1>, , lengths, h)"
        "  y2, y3 = RNN<hidden_size=1>(x, <float 1,1,2>, <float 1,1,1>, , lengths, h)",
    ),
    ("int64[N,2,2] ids", "y = GatherND(<float 3,3,4>, ids)"),
    (f"{X}, int64[N,1] ids", "y = GatherND<batch_dims=1>(x, ids)"),
    ("float[N,3] x, int64[N,1] ids, float[N,1] u", "y = ScatterElements<axis=1>(x, ids, u)"),
    # PyTorch's two exporters pick each row's last token in these ways.
    (WORDS, LAST % ("m = Mul(r, l)  i = Add(a, m)", "Gather(f, i)")),
    (WORDS, LAST % (f"{COLUMNS}  i = Concat<axis=1>(u, v)", "GatherND(x, i)")),
    # They take sizes from the end of a shape in these.
    (X, RESHAPE % f"<int64 = [{-(2**63)}]>, <int64 = [-2]>"),
    (X, "end = Mod(<int64 = [4]>, <int64 = [3]>)  " + RESHAPE % "<int64 = [0]>, end"),
    (
        "float[N,1,2,2] x",
        'r = Resize<mode="linear">(x, , <float = [1, 1, 2, 2]>)  y = Reshape(r, <int64 = [-1, 16]>)',
    ),
    (X, 'y = Einsum<equation="...ij,...kj->...ik">(x, x)'),
]


@pytest.mark.parametrize(("inputs", "body"), INDEPENDENT)
def test_a_row_gets_what_it_would_get_alone(inputs, body):
    session = session_of(inputs, body)
    axes, found = input_axes(session), verdicts(session)
    assert all(isinstance(axis, int) for axis in found.values()), found
    for count in 2, 3, 5, 8:
        feed = {}
        for kind, sizes, name in re.findall(r"(\w+)\[(.*?)\] (\w+)", inputs):
            feed[name] = draw(kind, [*map(int, sizes.replace("N", str(count)).split(","))], name)
            if kind == "float":
                np.moveaxis(feed[name], axes[name], 0)[count // 2] = np.nan
        merged = session.run(feed)
        for row in {*range(count)} - {count // 2}:
            alone = session.run({name: feed[name].take([row], axes[name]) for name in feed})
            for name, axis in found.items():
                part = merged[name].take([row], axis)
                np.testing.assert_allclose(part, alone[name], 1e-3, 1e-4, strict=True)


SEQUENCE_FIRST = "float[3,N,16] x"

MIXING = [
    (SEQUENCE_FIRST, ATTENTION % ("", "")),
    (X, ATTENTION % ("", ", <int32 = [3, 1]>")),
    (X, ATTENTION % ("", ", , , <float 2,2,3,3>")),
    (f"{X}, float[N,2,2,2,8] past", "y1, " + ATTENTION % ("", ", , past")),
    (SEQUENCE_FIRST, ROTARY % ("", "<int64 = [2]>")),
    (f"{X}, int64[N] ids", ROTARY % ("", "ids")),
    (f"{HEADS}, bool[N,3] mask", "y = Attention(q, k, v, mask)"),
    (HEADS, "y = Attention(q, k, v, <float 2,1,3,3>)"),
    ("float[N,4] x", "y = ms.FusedMatMul<transA=1>(x, x)"),
    ("float[3,N,4] x", "y = ms.FusedMatMul<transBatchA=1, transBatchB=1, transA=1>(x, x)"),
    (BYTES, f"y = ms.QLinearConcat<axis=0>({Q_OUT}, a, {Q}, a, {Q_OUT})"),
    ("uint8[N,4] a", f"y = ms.QGemm<transA=1>(a, {Q}, <uint8 2,4>, {Q})"),
    ("uint8[N,4] a", "y = MatMulInteger(a, <uint8 4,2>, <uint8 2>)"),
    ("float[N,4] x", "y = QuantizeLinear<axis=0>(x, <float 2>, <uint8 2>)"),
    ("int64[2,N] ids", "y = GatherND(<float 3,3,4>, ids)"),
    (f"{X}, int64[N,1] ids", "y = GatherND(x, ids)"),
    ("int64[N,1] ids", "y = GatherND<batch_dims=1>(<float 2,3>, ids)"),
    ("float[N,4] x", 'y = Einsum<equation="...j->j">(x)'),
    ("float[N,3] x", "y = ScatterElements<axis=1>(x, <int64 = [[1]]>, <float 1,1>)"),
    ("float[N,3] x, int64[N,3] ids", "y = ScatterElements<axis=0>(x, ids, x)"),
    # A row's own offset may reach into the next row.
    (f"{X}, int64[N,5] words", LAST % ("m = Mul(r, l)  i = Add(a, m)", "Gather(f, i)")),
    (WORDS, LAST % ("m = Mul(r, l)  b = Add(a, m)  i = Add(b, a)", "Gather(f, i)")),
    (WORDS, LAST % ("m = Mul(r, l)  b = Mul(a, l)  i = Add(b, m)", "Gather(f, i)")),
    (WORDS, LAST % (f"{COLUMNS}  i = Concat<axis=1>(v, u)", "GatherND(x, i)")),
    # These take the rows' features to lie side by side, whatever axes follow.
    ("float[N,2,2] x", "y = ml.LinearRegressor<coefficients=[1.0, 2.0], intercepts=[0.0]>(x)"),
    # As 32 bits, the largest number is -1, so the last row is cut off.
    (
        X,
        f"end = Cast<to=6>(<int64 = [{2**63 - 1}]>)  y = Slice(x, <int32 = [0]>, end, <int32 = [0]>)",
    ),
    # The runtime takes the largest end to mean the start, so each row has three of its own here.
    (
        "float[N,3] x",
        f"r = Slice(x, <int64 = [-1]>, <int64 = [{2**63 - 1}]>, <int64 = [1]>, <int64 = [-1]>)"
        "  s = Shape<start=1>(r)"
        "  e = Equal(s, <int64 = [0]>)  w = Where(e, <int64 = [1]>, <int64 = [0]>)"
        "  y = CumSum(x, w)",
    ),
]


@pytest.mark.parametrize(("inputs", "body"), MIXING)
def test_a_use_that_may_mix_rows_is_refused(inputs, body):
    assert not any(isinstance(each, int) for each in verdicts(session_of(inputs, body)).values())


def test_a_model_that_names_no_opset_has_the_latest_softmax():
    model = models.proto("(float[N] x) => (float[N] y) { y = Softmax(x) }")
    model.opset_import[0].domain, model.opset_import[0].version = "com.microsoft", 1
    session = ort.Session(model.SerializeToString())
    assert session.run([[1, 1]])[0].tolist() == [0.5, 0.5]
    assert "along the batch axis" in verdicts(session)["y"].reason
