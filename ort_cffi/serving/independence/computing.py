"""The rules for operators that compute: by element, along axes, or for one sample at a time."""

from collections.abc import Mapping, Sequence
from functools import partial

from ort_cffi.serving.independence.nodes import ALL, Node, as_size, rule
from ort_cffi.serving.independence.sizes import Size, broadcast_size, product, unknown
from ort_cffi.serving.independence.values import Mixes, Value, broadcast, common_outer

_ML, _MICROSOFT = "ai.onnx.ml", "com.microsoft"


@rule(
    """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Clip Cos Cosh Elu Erf Exp Floor
    Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not OptionalGetElement
    Reciprocal RegexFullMatch Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt
    Swish Tan Tanh ThresholdedRelu"""
)
@rule("CastLike", data=[0, 1])
@rule("Binarizer CategoryMapper LabelEncoder", _ML)
@rule("Gelu QuickGelu QLinearLeakyRelu QLinearSigmoid", _MICROSOFT)
def _each_element(node: Node) -> Value:
    return node[0].with_shape(node[0].shape)


@rule(
    """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less
    LessOrEqual Max Mean Min Mod Mul Or Pow PRelu StringConcat Sub Sum Where Xor""",
    data=ALL,
)
@rule("BiasGelu FastGelu", _MICROSOFT)
@rule("QLinearAdd QLinearMul", _MICROSOFT, data=[0, 3])
def _broadcasting(node: Node) -> Value:
    return broadcast(*node.operands.values())


@rule("Dropout")
def _dropout(node: Node) -> Value:
    if node.items(2) not in ([], [False]):
        raise Mixes("may draw random numbers")
    return node[0].with_shape(node[0].shape)


def _along(x: Value, *axes: int) -> Value:
    x.within_rows(*axes)
    return x.with_shape(x.shape)


@rule("QuantizeLinear DequantizeLinear")
@rule("QuantizeLinear DequantizeLinear", _MICROSOFT)
def _quantize(node: Node) -> Value:
    x, scale = node[0], node[1]
    if all(size == 1 for size in scale.shape):
        return _along(x)
    return _along(x, node.get("axis", 1)) if scale.rank == 1 else _along(x, *range(x.rank))


@rule("Softmax LogSoftmax Hardmax")
def _softmax(node: Node) -> Value:
    x = node[0]
    if node.opset < 13:  # It took all the axes from this one on as one.
        return _along(x, *range(x.rank)[node.get("axis", 1) :])
    return _along(x, node.get("axis", -1))


@rule("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def _layer_normalization(node: Node) -> Value:
    x = broadcast(*node.operands.values())
    return _along(x, *range(x.rank)[node.get("axis", -1) :])


@rule("SkipLayerNormalization SkipSimplifiedLayerNormalization", _MICROSOFT, data=[0, 1])
def _skip_normalization(node: Node) -> list[Value | None]:
    total = broadcast(node[0], node[1])
    return [_along(total, -1), None, None, total]


@rule("LpNormalization")
def _lp_normalization(node: Node) -> Value:
    return _along(node[0], node.get("axis", -1))


@rule("CumSum")
def _cumulative_sum(node: Node) -> Value:
    return _along(node[0], *node.integers(1))


@rule("Trilu")
def _triangle(node: Node) -> Value:
    return _along(node[0], -2, -1)


@rule(
    """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare ArgMax ArgMin"""
)
def _reduce(node: Node) -> Value:
    x, axes = node[0], node.integers(1, "axes")
    if node.proto.op_type.startswith("Arg"):
        axes = [node.get("axis", 0)]
    elif not axes and not node.get("noop_with_empty_axes"):
        axes = list(range(x.rank))
    axes, keeps = x.within_rows(*axes), node.get("keepdims", 1)
    kept = [(axis, size) for axis, size in enumerate(x.shape) if keeps or axis not in axes]
    return x.with_shape(1 if axis in axes else size for axis, size in kept)


@rule("TopK")
def _top_k(node: Node) -> list[Value]:
    count = node.get("k") or as_size(node.items(1)[0])
    return [node[0].resized(node.get("axis", -1), count)] * 2


def _matrix_product(left: Value, right: Value) -> Value:
    """Without the axes that are summed, it is a column broadcast against a row."""
    if right.rank == 1:
        right.within_rows(0)
        return left.resized(-1)
    if left.rank == 1:
        left.within_rows(0)
        return right.resized(-2)
    return broadcast(left.resized(-1, 1), right.resized(-2, 1))


@rule("MatMul", data=[0, 1])
def _matmul(node: Node) -> Value:
    return _matrix_product(node[0], node[1])


@rule("MatMulInteger")
@rule("QLinearMatMul")
def _quantized_matmul(node: Node) -> Value:
    weights = 3 if node.proto.op_type == "QLinearMatMul" else 1
    for position in (1, 2) if weights == 3 else (2,):
        if position in node.operands and any(size != 1 for size in node[position].shape):
            raise Mixes("may give each position in the batch a scale of its own")
    return _matrix_product(node[0], node[weights])


@rule("MatMulNBits MatMulBnb4", _MICROSOFT)
def _packed_matmul(node: Node) -> Value:
    return node[0].resized(-1, node.get("N"))


@rule("Gemm", data=ALL)
@rule("FusedGemm", _MICROSOFT, data=ALL)
def _gemm(node: Node) -> Value:
    left, right = (
        each.with_shape(each.shape[::-1]) if node.get(flag) else each
        for each, flag in ((node[0], "transA"), (node[1], "transB"))
    )
    return broadcast(_matrix_product(left, right), node.operands.get(2, Value([])))


@rule("Einsum", data=ALL)
def _einsum(node: Node) -> Value:
    """Each operand is laid out along all the letters, and then they are broadcast."""
    terms, arrow, result = node.get("equation").decode().replace(" ", "").partition("->")
    if not arrow or "." in terms:
        raise Mixes("has an equation that leaves axes unnamed")
    letters, spread = sorted(set(terms) - {","}), []
    for term, operand in zip(terms.split(","), node.operands.values(), strict=True):
        operand.within_rows(
            *(i for i, c in enumerate(term) if c not in result or term.count(c) > 1)
        )
        sizes = dict(zip(term, operand.shape, strict=True))
        spread.append(operand.with_shape(sizes.get(letter, 1) for letter in letters))
    whole = broadcast(*spread)
    return whole.with_shape(whole.shape[letters.index(letter)] for letter in result)


def _samples(node: Node, axes: Mapping[int, int]) -> Value:
    """The list of samples that an operator takes one at a time, given each operand's axis for them."""
    given = [(node[position], axis) for position, axis in axes.items() if position in node.operands]
    sizes = [operand.shape[axis] for operand, axis in given]
    if any(operand.axis is not None for operand, _ in given):
        if any(operand.axis != axis for operand, axis in given) or len(set(sizes)) > 1:
            raise Mixes("does not get the rows where it takes its samples")
        return Value(sizes[:1], common_outer(operand for operand, _ in given))
    return Value([broadcast_size(sizes[0], sizes[-1])])


def _per_sample(node: Node, *sizes: Size) -> Value:
    """The result of an operator whose one data operand has its samples along the first axis."""
    node[0].within_rows(*range(1, node[0].rank))
    if node[0].rank < 2:  # That is one sample, and its features.
        node[0].within_rows(0)
        return Value([1, *sizes])
    return node[0].with_shape([node[0].shape[0], *sizes])


@rule("BatchNormalization InstanceNormalization GroupNormalization LRN")
@rule("Imputer Normalizer Scaler", _ML)
def _normalize_samples(node: Node) -> Value:
    x = node[0]
    if node.get("training_mode") or len(node.proto.output) > 1:
        return _along(x, *range(x.rank))
    return _along(x, *range(1, x.rank), -1)


@rule("Conv ConvInteger QLinearConv")
@rule("FusedConv", _MICROSOFT)
def _convolve(node: Node) -> Value:
    weights = node[3 if node.proto.op_type == "QLinearConv" else 1]
    if node.proto.op_type == "FusedConv" and 3 in node.operands:
        raise Mixes("gives each position in the batch a value of its own")
    return _per_sample(node, weights.shape[0], *_windows(node, weights.shape[2:]))


@rule("AveragePool LpPool MaxPool")
def _pool(node: Node) -> Value:
    return _per_sample(node, node[0].shape[1], *_windows(node, node.get("kernel_shape")))


def _windows(node: Node, kernel: Sequence[Size]) -> list[Size]:
    """How often a kernel fits along each axis, which a later Reshape to constant sizes relies on."""
    count, sizes = len(kernel), list[Size]()
    strides, dilations = (node.get(name) or [1] * count for name in ("strides", "dilations"))
    pads = node.get("pads") or [0] * 2 * count
    for axis, (size, width) in enumerate(zip(node[0].shape[2:], kernel, strict=True)):
        if not isinstance(size, int) or not isinstance(width, int):
            sizes.append(unknown())
        elif node.get("auto_pad", b"").startswith(b"SAME"):
            sizes.append((size - 1) // strides[axis] + 1 if dilations[axis] == 1 else unknown())
        else:
            room = size + pads[axis] + pads[axis + count] - dilations[axis] * (width - 1) - 1
            steps, rest = divmod(room, strides[axis])
            sizes.append(unknown() if room < 0 or (rest and node.get("ceil_mode")) else steps + 1)
    return sizes


@rule("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def _global_pool(node: Node) -> Value:
    return _per_sample(node, node[0].shape[1], *[1] * (node[0].rank - 2))


@rule("ConvTranspose DepthToSpace SpaceToDepth")
@rule("QLinearAveragePool QLinearGlobalAveragePool", _MICROSOFT)
def _resample(node: Node) -> Value:
    return _per_sample(node, *(unknown() for _ in node[0].shape[1:]))


@rule("GRU LSTM RNN", data=[0, 4, 5, 6])
def _recurrent(node: Node) -> list[Value]:
    if node.get("layout"):
        raise Mixes("has a layout that is not known")
    samples = _samples(node, {0: 1, 4: 0, 5: 1, 6: 1})
    state = samples.with_shape([node[1].shape[0], *samples.shape, node[2].shape[2]])
    return [state.with_shape([node[0].shape[0], *state.shape]), state, state]


def _sequences(positions: Sequence[int], ranks: Sequence[int], node: Node) -> list[Value]:
    """A fused part of a transformer. The operands at these positions start with the batch axis."""
    if 9 in node.operands:
        # Those are a beam search's choice of rows, or positions that the first row may set for all.
        raise Mixes("may let one row's input steer the others")
    samples = _samples(node, dict.fromkeys(positions, 0))
    return [
        samples.with_shape([*samples.shape, *(unknown() for _ in range(rank - 1))])
        for rank in ranks
    ]


# The operands that have samples, and the ranks of the outputs that do.
for _name, _positions, _ranks in [
    ("Attention", [0, 3, 4, 5], [3]),
    ("EmbedLayerNormalization", [0, 1, 7, 8], [3, 1, 3]),
    ("GroupQueryAttention", [0, 1, 2, 3, 4, 5, 10], [3, 4, 4]),
    ("MultiHeadAttention", [0, 1, 2, 4, 5, 6, 7], [3, 4, 4]),
]:
    rule(_name, _MICROSOFT, data=_positions)(partial(_sequences, _positions, _ranks))


@rule("RotaryEmbedding", _MICROSOFT, data=[0, 1])
def _rotary_embedding(node: Node) -> Value:
    _samples(node, {0: 0, 1: 0} if node[1].rank == 2 else {0: 0})
    node[1].within_rows(-1)
    return node[0].with_shape(node[0].shape)


@rule("LinearClassifier SVMClassifier TreeEnsembleClassifier", _ML)
def _classify(node: Node) -> list[Value]:
    return [_per_sample(node), _per_sample(node, unknown())]


@rule("LinearRegressor SVMRegressor TreeEnsemble TreeEnsembleRegressor", _ML)
def _regress(node: Node) -> Value:
    return _per_sample(node, node.get("n_targets") or node.get("targets") or 1)


@rule("ZipMap", _ML)
def _zip_map(node: Node) -> Value:
    return _per_sample(node)


@rule("OneHotEncoder", _ML)
def _one_hot_encoder(node: Node) -> Value:
    categories = node.get("cats_int64s") or node.get("cats_strings")
    return node[0].with_shape([*node[0].shape, len(categories)])


@rule("FeatureVectorizer", _ML, data=ALL)
def _feature_vectorizer(node: Node) -> Value:
    for operand in node.operands.values():
        operand.within_rows(-1)
    samples = _samples(node, dict.fromkeys(node.operands, 0))
    return samples.with_shape([*samples.shape, sum(node.get("inputdimensions"))])


@rule("ArrayFeatureExtractor", _ML, data=[0, 1])
def _extract_features(node: Node) -> Value:
    """It takes its indices as one flat list, and its result has at least two axes."""
    table, indices = node[0], node[1].reshaped([product(node[1].shape)])
    ahead = table.resized(-1).shape or [1]
    return Value([*ahead, *indices.shape], common_outer([table, indices]))
