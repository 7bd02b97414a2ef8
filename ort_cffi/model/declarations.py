"""The inputs, outputs, weights and metadata that a model's file declares."""

from ort_cffi.model.model_file import ModelFile
from ort_cffi.model.names import text
from ort_cffi.model.proto import GraphProto, TypeProto, ValueInfoProto
from ort_cffi.model.tensor_data import type_of
from ort_cffi.types.dtypes import from_onnx_code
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
    model, graph = source.outline, source.outline.graph
    inputs, weights = tuple(map(value_info, graph.input)), weight_types(graph)
    custom = {text(entry.key): text(entry.value) for entry in model.metadata_props}
    metadata = Metadata(
        producer=text(model.producer_name),
        graph_name=text(graph.name),
        domain=text(model.domain),
        description=text(model.doc_string),
        graph_description=text(graph.doc_string),
        version=model.model_version,
        custom=FrozenDict(sorted(custom.items())),
    )
    # Before IR version 4, every initializer was listed as an input, and none could be replaced.
    can_override = model.ir_version >= 4
    return ModelInfo(
        tuple(info for info in inputs if info.name not in weights),
        tuple(map(value_info, graph.output)),
        tuple(info for info in inputs if info.name in weights and can_override),
        metadata,
        FrozenDict(source.opsets),
    )


def weight_types(graph: GraphProto) -> dict[str, TensorType]:
    """The type of each of a graph's initializers, by name."""
    types = {text(tensor.name): type_of(tensor) for tensor in graph.initializer}
    for sparse in graph.sparse_initializer:
        types[text(sparse.values.name)] = SparseType(type_of(sparse.values).dtype, (*sparse.dims,))
    return types


def value_info(value: ValueInfoProto) -> ValueInfo:
    """A value's name and type. The type is opaque if none is declared."""
    return ValueInfo(text(value.name), _type(value.type))


def _type(proto: TypeProto) -> Type:
    match proto.WhichOneof("value"):
        case "tensor_type":
            return _tensor(TensorType, proto.tensor_type)
        case "sparse_tensor_type":
            return _tensor(SparseType, proto.sparse_tensor_type)
        case "sequence_type":
            return SequenceType(_type(proto.sequence_type.elem_type))
        case "optional_type":
            return OptionalType(_type(proto.optional_type.elem_type))
        case "map_type":
            return MapType(
                from_onnx_code(proto.map_type.key_type), _type(proto.map_type.value_type)
            )
    return OpaqueType()


def _tensor(kind: type[TensorType], proto: TypeProto.Tensor) -> TensorType:
    dtype = from_onnx_code(proto.elem_type)
    if not proto.HasField("shape"):
        return kind(dtype)
    dims = (d.dim_value if d.HasField("dim_value") else text(d.dim_param) for d in proto.shape.dim)
    return kind(dtype, *split_dims(dims))
