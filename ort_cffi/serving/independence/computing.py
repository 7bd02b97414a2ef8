"""The rules for operators that compute: by element, along axes, or for one sample at a time."""

from collections.abc import Container, Mapping, Sequence
from functools import partial

from ort_cffi.serving.independence.nodes import ALL, Node, as_size, rule
from ort_cffi.serving.independence.sizes import Size, product, unknown
from ort_cffi.serving.independence.values import Mixes, Unclear, Value, broadcast, common_outer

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
        x.within_rows(*range(x.rank)[node.get("axis", 1) :])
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


def _transposed(node: Node, position: int, flag: str) -> Value:
    x = node[position]
    return x.with_shape([*x.shape[:-2], *x.shape[:-3:-1]]) if node.get(flag) else x


@rule("MatMul Gemm", data=ALL)
@rule("FusedGemm FusedMatMul", _MICROSOFT, data=ALL)
def _matmul(node: Node) -> Value:
    if node.get("transBatchA") or node.get("transBatchB"):
        raise Mixes("moves its operands' first axes")
    result = _matrix_product(_transposed(node, 0, "transA"), _transposed(node, 1, "transB"))
    return broadcast(result, node.operands.get(2, Value([])))


@rule("MatMulInteger QLinearMatMul")
@rule("QGemm", _MICROSOFT)
def _quantized_matmul(node: Node) -> Value:
    weights, scales = (1, [2]) if node.proto.op_type == "MatMulInteger" else (3, [1, 2])
    if any(size != 1 for i in scales if i in node.operands for size in node[i].shape):
        raise Mixes("may give each position in the batch a scale of its own")
    result = _matrix_product(_transposed(node, 0, "transA"), _transposed(node, weights, "transB"))
    return broadcast(result, node.operands.get(6, Value([])))  # That is QGemm's bias.


@rule("MatMulNBits MatMulBnb4", _MICROSOFT)
def _packed_matmul(node: Node) -> Value:
    return node[0].resized(-1, node.get("N"))


@rule("Einsum", data=ALL)
def _einsum(node: Node) -> Value:
    """Each operand is laid out along all the letters, and then they are broadcast."""
    equation = node.get("equation").decode().replace(" ", "")
    # The axes of an ellipsis get digits as their letters. Each operand must have as many of them.
    unnamed = node[0].rank - len(equation.split("->")[0].split(",")[0].replace("...", ""))
    terms, arrow, result = equation.replace("...", "0123456789"[:unnamed]).partition("->")
    if not arrow:
        raise Mixes("has an equation that leaves its result unnamed")
    letters, spread = sorted(set(terms) - {","}), []
    for term, operand in zip(terms.split(","), node.operands.values(), strict=True):
        operand.within_rows(
            *(i for i, c in enumerate(term) if c not in result or term.count(c) > 1)
        )
        sizes = dict(zip(term, operand.shape, strict=True))
        spread.append(operand.with_shape(sizes.get(letter, 1) for letter in letters))
    whole = broadcast(*spread)
    return whole.with_shape(whole.shape[letters.index(letter)] for letter in result)


def _samples(node: Node, axes: Mapping[int, int], broadcasts: Container[int] = ()) -> Value:
    """The list of samples that an operator takes one at a time, given each operand's axis for them.

    The operands at the positions in `broadcasts` may instead have one entry for all samples.
    """
    parts = []
    for position in axes.keys() & node.operands.keys():
        operand, axis = node[position], axes[position]
        operand.within_rows(*(other for other in range(operand.rank) if other != axis))
        if operand.shape[axis] != 1 or position not in broadcasts:
            parts.append(operand.with_shape([operand.shape[axis]]))
    if any(part.axis is not None for part in parts) and len({part.shape[0] for part in parts}) > 1:
        raise Unclear
    return broadcast(*parts)


def _per_sample(node: Node, *sizes: Size) -> Value:
    """The result of an operator whose one data operand has its samples along the first axis."""
    node[0].within_rows(*range(1, node[0].rank))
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
        raise Unclear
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


def _fused(
    axes: Mapping[int, int], broadcasts: Container[int], outputs: Sequence[str], node: Node
) -> list[Value]:
    """A fused part of a transformer. Each output has N for its samples, and a dot for other axes."""
    if node.operands.keys() & {9, 16}:
        # Those are a beam search's choice of rows, or positions that the first row may set for all.
        raise Mixes("may let one row's input steer the others")
    samples = _samples(node, axes, broadcasts)
    return [
        samples.with_shape(samples.shape[0] if axis == "N" else unknown() for axis in output)
        for output in outputs
    ]


# Each operand's axis for the samples, the operands that are broadcast, and the outputs.
for _name, _axes, _broadcasts, _outputs in [
    ("Attention", {0: 0, 3: 0, 4: 1, 5: 0}, [5], "N.. .N..."),
    ("EmbedLayerNormalization", dict.fromkeys([0, 1, 7, 8], 0), [8], "N.. N N.."),
    ("GroupQueryAttention", dict.fromkeys([0, 1, 2, 3, 4, 5, 10], 0), [10], "N.. N... N..."),
    ("MultiHeadAttention", dict.fromkeys([0, 1, 2, 4, 5, 6, 7], 0), [5], "N.. N... N..."),
]:
    rule(_name, _MICROSOFT, data=_axes)(partial(_fused, _axes, _broadcasts, _outputs.split()))


@rule("Attention", data=range(6))
def _attention(node: Node) -> list[Value]:
    query, values, axes = node[0], node[2], dict.fromkeys(range(7), 0)
    if (mask := node.operands.get(3)) and mask.rank == 2:  # Its axes are those of the tokens.
        mask.within_rows(0, 1)
        del axes[3]
    elif mask and mask.rank != 4:
        raise Mixes("has a mask whose first axis may be that of the heads")
    samples = _samples(node, axes, [3])
    is_as_wide = query.rank == 4 or node.get("q_num_heads") == node.get("kv_num_heads")
    result = query.resized(-1, values.shape[-1] if is_as_wide else unknown())
    caches = (samples.with_shape([*samples.shape, unknown(), unknown(), unknown()]) for _ in "kv")
    return [result, *caches]


@rule("RotaryEmbedding", _MICROSOFT, data=[0, 1])
def _rotate_from_position(node: Node) -> Value:
    """Positions that are no matrix give just the first one, for all samples."""
    node[1].within_rows(-1)
    _samples(node, {0: 0, 1: 0} if node[1].rank == 2 else {0: 0})
    return _along(node[0])


@rule("RotaryEmbedding", data=ALL)
def _rotate(node: Node) -> Value:
    """Given positions, its other operands are tables. Otherwise they have a part for each sample."""
    if 3 in node.operands:
        broadcast(node[1], node[2]).within_rows(0, 1)
    _samples(node, dict.fromkeys([0, 3] if 3 in node.operands else [0, 1, 2], 0))
    return _along(node[0])


def _per_record(node: Node, *sizes: Size) -> Value:
    """The result of an operator that takes a matrix of features, or the features of one sample."""
    if node[0].rank == 2:
        return _per_sample(node, *sizes)
    node[0].within_rows(*range(node[0].rank))
    return Value([1 if node[0].rank < 2 else unknown(), *sizes])


@rule("LinearClassifier SVMClassifier", _ML)
def _classify(node: Node) -> list[Value]:
    return [_per_record(node), _per_record(node, unknown())]


@rule("TreeEnsembleClassifier", _ML)
def _classify_with_trees(node: Node) -> list[Value]:
    labels = node.get("classlabels_strings") or node.get("classlabels_int64s")
    return [_per_record(node), _per_record(node, len(labels))]


@rule("LinearRegressor SVMRegressor TreeEnsemble TreeEnsembleRegressor", _ML)
def _regress(node: Node) -> Value:
    return _per_record(node, node.get("n_targets") or node.get("targets") or 1)


rule("ZipMap", _ML)(_per_record)


@rule("OneHotEncoder", _ML)
def _one_hot_encoder(node: Node) -> Value:
    categories = node.get("cats_int64s") or node.get("cats_strings")
    return node[0].with_shape([*node[0].shape, len(categories)])


@rule("FeatureVectorizer", _ML, data=ALL)
def _feature_vectorizer(node: Node) -> Value:
    if any(operand.rank < 2 for operand in node.operands.values()):
        raise Mixes("takes a list as the features of one sample")
    samples = _samples(node, dict.fromkeys(node.operands, 0))
    return samples.with_shape([*samples.shape, sum(node.get("inputdimensions"))])


@rule("ArrayFeatureExtractor", _ML, data=[0, 1])
def _extract_features(node: Node) -> Value:
    """It takes its indices as one flat list, and its result has at least two axes."""
    table, indices = node[0], node[1].reshaped([product(node[1].shape)])
    ahead = table.resized(-1).shape or [1]
    return Value([*ahead, *indices.shape], common_outer([table, indices]))
