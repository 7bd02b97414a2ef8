"""Describing a model without making its kernels or reading its external weights."""

from contextlib import suppress

from ort_cffi.errors import ModelError, OrtError
from ort_cffi.loading import describe, options
from ort_cffi.loading.diagnosis import explain
from ort_cffi.loading.load import open_session
from ort_cffi.native import Pointer, encode, fetch, lib
from ort_cffi.onnx_format import fields
from ort_cffi.onnx_format.external_data import entries
from ort_cffi.onnx_format.model_file import ONNX_DOMAIN, ModelData, ModelFile
from ort_cffi.onnx_format.wire import Message, WireError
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

# The runtime's words for an operator or a type that it does not know, and for a subgraph's linked data.
_BEYOND_THE_RUNTIME = (
    "not a registered function/op",
    "not currently registered or supported",
    "is a symbolic link",
)
_ROLES = "Input", "Output", "OverridableInitializer"


def inspect_model(model: ModelData) -> ModelInfo:
    """A model's inputs, outputs, metadata and opsets, much faster than making a session."""
    source = ModelFile(model)
    native = options.build(options.settle({"threads": 1}), source)
    makers = lib.CreateModelEditorSession, lib.CreateModelEditorSessionFromArray
    try:
        session = open_session(source, native, *makers)
    except ModelError as error:
        if any(words in error.detail for words in _BEYOND_THE_RUNTIME) and source.opsets:
            with suppress(WireError, RecursionError):
                return _as_declared(source)
        raise explain(source, error, supplied=None) from None
    inputs, outputs, overridable = (describe.value_infos(session.pointer, role) for role in _ROLES)
    opsets = FrozenDict(source.opsets or _usual_opsets(session.pointer))
    return ModelInfo(inputs, outputs, overridable, describe.metadata(session.pointer), opsets)


def _usual_opsets(session: Pointer) -> dict[str, int]:
    """For ORT format: the runtime answers for a domain, but does not list them."""
    opsets = {}
    for domain in "", "ai.onnx.ml", "com.microsoft":
        with suppress(OrtError):
            opsets[domain or ONNX_DOMAIN] = fetch(
                lib.SessionGetOpsetForDomain, session, encode(domain)
            )
    return opsets


def _as_declared(source: ModelFile) -> ModelInfo:
    """What the file says, without the shapes that the runtime would infer."""
    model, graph = source.proto, source.graph
    inputs, outputs = (
        tuple(
            ValueInfo(
                value.text(fields.ValueInfo.NAME), _type(value.message(fields.ValueInfo.TYPE))
            )
            for value in graph.messages(number)
        )
        for number in (fields.Graph.INPUTS, fields.Graph.OUTPUTS)
    )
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
