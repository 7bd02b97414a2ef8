"""The rules for operators that make, move or pick elements."""

from ort_cffi.serving.independence.nodes import ALL, Node, as_size, rule
from ort_cffi.serving.independence.sizes import ROWS, Size, product, quotient, times_rows, unknown
from ort_cffi.serving.independence.values import (
    Item,
    Mixes,
    Unclear,
    Value,
    broadcast,
    common_outer,
)

# Exporters write "to the end" as this number or a larger one.
_END = 10**9


@rule("Shape")
def _shape(node: Node) -> Value:
    return Value([len(node[0].shape[node.get("start", 0) : node.get("end")])])


@rule("Size OptionalHasElement")
def _scalar(node: Node) -> Value:
    return Value([])


@rule("ConstantOfShape", data=(), sizes=[0])
def _constant_of_shape(node: Node) -> Value:
    return Value(node.sizes(0))


@rule("Range", data=(), sizes=[1])
def _range(node: Node) -> Value:
    [start], [limit], [step] = map(node.items, range(3))
    if times_rows(limit) and (start, limit, step) != (0, ROWS, 1):
        raise Mixes("counts up to the number of rows")
    is_from_zero = (start, step) == (0, 1) and not (isinstance(limit, int) and limit < 0)
    return Value([as_size(limit) if is_from_zero else unknown()])


def _new_shape(node: Node, sizes: list[Size]) -> list[Size]:
    """A graph with a fixed batch has the batch axis' size as a constant."""
    x = node[0]
    if node.fixed_rows and x.axis is not None and len(sizes) == x.rank:
        each = quotient(x.shape[x.axis], ROWS)
        if each and sizes[x.axis] == product([each, node.fixed_rows]):
            sizes[x.axis] = x.shape[x.axis]
    return sizes


@rule("Expand", sizes=[1])
def _expand(node: Node) -> Value:
    return broadcast(node[0], Value(_new_shape(node, node.sizes(1)), node[0].outer))


@rule("Tile", sizes=[1])
def _tile(node: Node) -> Value:
    x, repeats = node[0], node.sizes(1)
    for axis, times in enumerate(repeats):
        if times != 1:
            x.within_rows(axis)
        if times_rows(times) and x.shape[axis] != 1:
            raise Mixes("repeats several elements for each row")
    return x.with_shape(map(product, zip(x.shape, repeats, strict=True)))


@rule("Reshape", sizes=[1])
def _reshape(node: Node) -> Value:
    x, shape = node[0], node.sizes(1)
    if not node.get("allowzero"):
        shape = [x.shape[axis] if size == 0 else size for axis, size in enumerate(shape)]
    if node.fixed_rows and x.axis is not None and not any(map(times_rows, shape)):
        # The graph has the number of rows as a constant, so the place of the rows tells the axis.
        ahead = product([*x.shape[: x.axis], x.outer])
        fitting = (i for i in range(len(shape)) if quotient(ahead, product(shape[:i])))
        axis = max(i for i in fitting if -1 not in shape[:i])
        if each := quotient(shape[axis], node.fixed_rows):
            shape[axis] = product([ROWS, each])
    if -1 in shape:
        whole, rest = product(x.shape), product(size for size in shape if size != -1)
        shape[shape.index(-1)] = quotient(whole, rest) or unknown()
    return x.reshaped(shape)


@rule("Flatten")
def _flatten(node: Node) -> Value:
    x, axis = node[0], node.get("axis", 1)
    return x.reshaped([product(x.shape[:axis]), product(x.shape[axis:])])


@rule("Squeeze")
def _squeeze(node: Node) -> Value:
    x, given = node[0], node.integers(1, "axes")
    # With no axes it drops every size of 1, so a lone row would lose its batch axis.
    if not given and not all(isinstance(size, int) for size in x.shape):
        raise Mixes("drops whichever axes have a size of 1")
    axes = x.within_rows(*given) or [axis for axis, size in enumerate(x.shape) if size == 1]
    return x.with_shape(size for axis, size in enumerate(x.shape) if axis not in axes)


@rule("Unsqueeze")
def _unsqueeze(node: Node) -> Value:
    shape, axes = list(node[0].shape), node.integers(1, "axes")
    for axis in sorted(range(len(shape) + len(axes))[axis] for axis in axes):
        shape.insert(axis, 1)
    return node[0].with_shape(shape)


@rule("Transpose")
def _transpose(node: Node) -> Value:
    x = node[0]
    return x.with_shape(x.shape[axis] for axis in node.get("perm") or range(x.rank)[::-1])


@rule("Concat", data=ALL)
@rule("QLinearConcat", "com.microsoft", data=range(2, 2**31, 3))
def _concat(node: Node) -> Value:
    parts, axis = list(node.operands.values()), node.get("axis")
    if node.proto.op_type == "QLinearConcat":  # Each part comes with a scale and a zero point.
        parts = parts[2::3]
    if len(parts) == 1:
        return parts[0].with_shape(parts[0].shape)
    lengths = [part.shape[part.within_rows(axis)[0]] for part in parts]
    if len({part.axis for part in parts}) > 1:
        raise Unclear
    known = [length for length in lengths if isinstance(length, int)]
    joined = parts[0].resized(axis, sum(known) if known == lengths else unknown())
    return Value(joined.shape, common_outer(parts))


@rule("Split")
def _split(node: Node) -> list[Value]:
    x, axis, count = node[0], node.get("axis", 0), len(node.proto.output)
    lengths = node.items(1, "split") or [quotient(x.shape[axis], count)] * count
    return [x.resized(axis, as_size(length)) for length in lengths]


def slices(node: Node) -> list[tuple[int, Item, Item, Item]]:
    """Each axis that a Slice cuts, with its start, end and step."""
    starts, ends = node.items(1, "starts"), node.items(2, "ends")
    axes = node.integers(3, "axes") or range(len(starts))
    return list(zip(axes, starts, ends, node.items(4) or [1] * len(starts), strict=True))


@rule("Slice", sizes=[2])
def _slice(node: Node) -> Value:
    x = node[0].with_shape(node[0].shape)
    for axis, start, end, step in slices(node):
        size = x.shape[axis]
        if (start, step) == (0, 1) and (end == size or (isinstance(end, int) and end >= _END)):
            continue
        if times_rows(end):
            raise Mixes("cuts at the number of rows")
        match size, start, end, step:
            # Going backwards, the runtime reads bounds that are far out otherwise than Python does.
            case int(size), int(start), int(end), int(step) if step > 0 or (
                start >= -size and end < _END
            ):
                x = x.resized(axis, len(range(size)[start:end:step]))
            case _:
                x = x.resized(axis, unknown())
    return x


@rule("Pad")
def _pad(node: Node) -> Value:
    x, pads = node[0].with_shape(node[0].shape), node.items(1, "pads")
    axes = node.integers(3) or range(x.rank)
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if (before, after) != (0, 0):
            match x.shape[axis], before, after:
                case int(size), int(before), int(after):
                    x = x.resized(axis, size + before + after)
                case _:
                    x = x.resized(axis, unknown())
    return x


@rule("Resize Upsample", sizes=[3])
def _resize(node: Node) -> Value:
    x = node[0].with_shape(node[0].shape)
    axes = node.get("axes") or range(x.rank)
    # An interpolation between rows would give a neighbour no weight, but would still spread a NaN.
    interpolates = node.get("mode", b"nearest") != b"nearest" and (x.rank < 4 or x.axis != 0)
    shifts = node.get("coordinate_transformation_mode", b"").startswith(b"tf_")
    keeps_ratio = node.get("keep_aspect_ratio_policy", b"stretch") != b"stretch"
    if interpolates or (shifts and not _is_half_pixel_floor(node)):
        x.within_rows(*range(x.rank))
    sizes = node.sizes(3) if "axes" in node.attributes else _new_shape(node, node.sizes(3))
    if not sizes:
        scales = node.items(2 if len(node.proto.input) > 2 else 1, "scales")
        pairs = zip(axes, scales, strict=True)
        sizes = [_scaled(x.shape[axis], scale) for axis, scale in pairs]
    for axis, size in zip(axes, sizes, strict=True):
        if size != x.shape[axis] or keeps_ratio:
            if times_rows(size):
                raise Mixes("resizes to the number of rows")
            x = x.resized(axis, unknown() if keeps_ratio else size)
    return x


def _scaled(size: Size, scale: Item) -> Size:
    if isinstance(scale, float) and scale.is_integer() and (scale == 1 or not times_rows(size)):
        return product([size, int(scale)])
    return unknown()


def _is_half_pixel_floor(node: Node) -> bool:
    """TensorFlow's way to pick the nearest element, which leaves an axis of the same size alone."""
    way = node.get("coordinate_transformation_mode"), node.get("nearest_mode")
    return way == (b"tf_half_pixel_for_nn", b"floor")


@rule("Gather", data=[0, 1])
def _gather(node: Node) -> Value:
    table, indices = node[0], node[1]
    axis = range(table.rank)[node.get("axis", 0)]
    if not picks_own_rows(node):
        table.within_rows(axis)
    shape = [*table.shape[:axis], *indices.shape, *table.shape[axis + 1 :]]
    return Value(shape, table.outer if indices.axis is None else indices.outer)


def picks_own_rows(node: Node) -> bool:
    """Whether a Gather, a GatherND or a ScatterND takes indices that point each row at itself."""
    table, indices = node[0], node[1]
    if table.axis is None or table.outer != 1:
        return False
    if node.proto.op_type != "Gather":
        return indices.is_coordinates and table.shape[0] == ROWS and not node.get("batch_dims")
    if indices.index is None or range(table.rank)[node.get("axis", 0)] != table.axis:
        return False
    stride, bound = indices.index.stride, indices.index.bound
    # If all rows have an offset that reaches into the next, the last row's fails the run.
    fits = bound is None or quotient(stride, bound) is not None
    return fits and stride == quotient(table.shape[table.axis], ROWS)


@rule("GatherND", data=[0, 1])
def _gather_nd(node: Node) -> Value:
    table, places, shared = node[0], node[1].resized(-1), node.get("batch_dims", 0)
    if not isinstance(depth := node[1].shape[-1], int):
        raise Mixes("takes indices whose depth is unknown")
    rest = table.shape[shared + depth :]
    if picks_own_rows(node):
        return places.with_shape([*places.shape, *rest])
    table.within_rows(*range(shared, shared + depth))
    if list(table.shape[:shared]) != places.shape[:shared]:
        raise Unclear("picks by position in the batch")
    return Value([*places.shape, *rest], common_outer([table, places]))


@rule("ScatterND", data=ALL)
def _scatter_nd(node: Node) -> Value:
    table, indices, updates = node[0], node[1], node[2]
    has_rows = any(each.axis is not None for each in (table, indices, updates))
    if has_rows and not (picks_own_rows(node) and indices.axis == updates.axis):
        raise Unclear("may write to other rows")
    common_outer([indices, updates])
    return table.with_shape(table.shape)


@rule("GatherElements", data=[0, 1])
def _gather_elements(node: Node) -> Value:
    table, indices = node[0], node[1]
    [axis] = table.within_rows(node.get("axis", 0))
    if table.axis is None:
        is_sound = indices.axis in (None, axis)
    else:
        is_sound = table.shape[table.axis] == indices.shape[table.axis]
    if not is_sound:
        raise Unclear("picks by position in the batch")
    return Value(indices.shape, common_outer([table, indices]))


@rule("ScatterElements", data=ALL)
def _scatter_elements(node: Node) -> Value:
    table, operands = node[0], node.operands.values()
    table.within_rows(node.get("axis", 0))
    if len({each.axis is not None and (each.axis, each.shape[each.axis]) for each in operands}) > 1:
        raise Unclear("may write to other rows")
    return Value(table.shape, common_outer(operands))


@rule("GatherBlockQuantized", "com.microsoft", data=[1])
def _gather_quantized(node: Node) -> Value:
    """Its table is packed, so the last size is not the table's."""
    axis, shape = range(node[0].rank)[node.get("gather_axis", 0)], [*node[0].shape[:-1], unknown()]
    return node[1].with_shape([*shape[:axis], *node[1].shape, *shape[axis + 1 :]])


@rule("OneHot")
def _one_hot(node: Node) -> Value:
    shape = list(node[0].shape)
    shape.insert(range(len(shape) + 1)[node.get("axis", -1)], node.sizes(1)[0])
    return node[0].with_shape(shape)
