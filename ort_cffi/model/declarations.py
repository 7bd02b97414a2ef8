"""The inputs, outputs and metadata that a model's file declares."""

from collections.abc import Iterable

from ort_cffi.model import fields
from ort_cffi.model.model_file import ModelFile
from ort_cffi.model.tensors import entries
from ort_cffi.model.wire import Message, field, repeated
from ort_cffi.types.dtypes import DType, element, from_onnx_code
from ort_cffi.types.metadata import FrozenDict, Metadata, ModelInfo
from ort_cffi.types.value_types import (
    MapType,
    OpaqueType,
    OptionalType,
    SequenceType,
    SparseType,
    TensorType,
    Type,
    ValueInfo,
    split_dims,
)


def declared_info(source: ModelFile) -> ModelInfo:
    """What the file says, without the shapes that the runtime would infer."""
    model, graph = source.proto, source.graph
    inputs = tuple(map(decode_value, graph.messages(fields.Graph.INPUTS)))
    outputs = tuple(map(decode_value, graph.messages(fields.Graph.OUTPUTS)))
    metadata = Metadata(
        producer=model.text(fields.Model.PRODUCER),
        graph_name=graph.text(fields.Graph.NAME),
        domain=model.text(fields.Model.DOMAIN),
        description=model.text(fields.Model.DESCRIPTION),
        graph_description=graph.text(fields.Graph.DESCRIPTION),
        version=model.integer(fields.Model.VERSION),
        custom=FrozenDict(sorted(entries(model, fields.Model.CUSTOM).items())),
    )
    # Before IR version 4, every initializer was listed as an input, and none could be replaced.
    can_override = model.integer(fields.Model.IR_VERSION) >= 4
    return ModelInfo(
        tuple(info for info in inputs if info.name not in source.initializers),
        outputs,
        tuple(info for info in inputs if info.name in source.initializers and can_override),
        metadata,
        FrozenDict(source.opsets),
    )


def decode_value(value: Message) -> ValueInfo:
    """A value's name and type. The type is opaque if none is declared."""
    return ValueInfo(value.text(fields.ValueInfo.NAME), _type(value.message(fields.ValueInfo.TYPE)))


def encode_value(name: str, dtype: DType, dims: Iterable[int | str | None] | None = None) -> bytes:
    """The declaration of a tensor. Each dimension is a size, a name, or None."""
    tensor = field(fields.Type.ELEMENT, element(dtype).onnx_code)
    if dims is not None:
        tensor += field(fields.Type.SHAPE, repeated(fields.Shape.DIMS, map(_encode_dim, dims)))
    declared = field(fields.ValueInfo.TYPE, field(fields.Type.TENSOR, tensor))
    return field(fields.ValueInfo.NAME, name) + declared


def _encode_dim(dim: int | str | None) -> bytes:
    if isinstance(dim, int):
        return field(fields.Shape.SIZE, dim)
    return field(fields.Shape.NAME, dim) if dim else b""


def _type(proto: Message) -> Type:
    kinds = fields.Type
    for number, tensor in (kinds.TENSOR, TensorType), (kinds.SPARSE, SparseType):
        if number in proto:
            return _tensor(tensor, proto.message(number))
    for number, wrapper in (kinds.SEQUENCE, SequenceType), (kinds.OPTIONAL, OptionalType):
        if number in proto:
            return wrapper(_type(proto.message(number).message(kinds.ELEMENT)))
    if kinds.MAP in proto:
        mapping = proto.message(kinds.MAP)
        return MapType(
            from_onnx_code(mapping.integer(kinds.KEY)), _type(mapping.message(kinds.VALUE))
        )
    return OpaqueType()


def _tensor(kind: type[TensorType], proto: Message) -> TensorType:
    dtype = from_onnx_code(proto.integer(fields.Type.ELEMENT))
    if fields.Type.SHAPE not in proto:
        return kind(dtype)
    dims = (
        dim.integer(fields.Shape.SIZE) if fields.Shape.SIZE in dim else dim.text(fields.Shape.NAME)
        for dim in proto.message(fields.Type.SHAPE).messages(fields.Shape.DIMS)
    )
    return kind(dtype, *split_dims(dims))
