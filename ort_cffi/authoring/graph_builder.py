"""A `Graph`'s parts, handed to the runtime's editor API."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from ort_cffi.errors import ModelError, OrtError, listing
from ort_cffi.loading import describe
from ort_cffi.loading.load import open_session
from ort_cffi.loading.options import NativeOptions
from ort_cffi.native import Handle, Pointer, check, create, encode, fetch, ffi, lib, text_array
from ort_cffi.native.cancellable import CancellableLoad
from ort_cffi.onnx_format import fields
from ort_cffi.onnx_format.model_file import ModelFile
from ort_cffi.onnx_format.wire import field
from ort_cffi.types.dtypes import Array, element
from ort_cffi.types.value_types import TensorType, Type
from ort_cffi.values import dense


class Node(NamedTuple):
    operator: str
    domain: str
    name: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


class Parts(NamedTuple):
    opsets: dict[str, int]
    inputs: dict[str, Type]
    outputs: dict[str, Type]
    initializers: dict[str, Array]
    nodes: list[Node]

    def defined(self) -> set[str]:
        return {*self.initializers, *(name for node in self.nodes for name in node.outputs)}


def create_session(
    parts: Parts, base: ModelFile | None, native: NativeOptions, prepacked: Pointer
) -> Handle:
    # A session made straight from an editor model would not know custom operators.
    start = base or ModelFile(
        fields.encode_model({"": parts.opsets[""]}, field(fields.Graph.NAME, "graph"))
    )
    _check_names(parts, start)
    session = open_session(
        start, native, lib.CreateModelEditorSession, lib.CreateModelEditorSessionFromArray
    )
    model = _model(_around(parts, session.pointer))
    native.needs.append(model)
    check(lib.ApplyModelToModelEditorSession(session.pointer, model.pointer), ModelError)
    _check_types(parts, session.pointer)
    arguments = session.pointer, native.handle.pointer, prepacked
    CancellableLoad(native.handle).launch(lib.FinalizeModelEditorSession, arguments)
    return session


def names_in(base: ModelFile) -> set[str]:
    """Of a model's values and nodes."""
    nodes = base.graph.messages(fields.Graph.NODES)
    return _value_names(base) | {node.text(fields.Node.NAME) for node in nodes}


def _value_names(base: ModelFile) -> set[str]:
    inputs = base.graph.messages(fields.Graph.INPUTS)
    return _defined_in(base) | {value.text(fields.ValueInfo.NAME) for value in inputs}


def _defined_in(base: ModelFile) -> set[str]:
    nodes = base.graph.messages(fields.Graph.NODES)
    outputs = {name for node in nodes for name in node.texts(fields.Node.OUTPUTS) if name}
    return outputs | base.initializers.keys()


def _check_names(parts: Parts, base: ModelFile) -> None:
    """The runtime accepts an output that nothing produces, and ignores a second initializer."""
    if base.is_ort_format:
        raise ModelError("A model in ORT format cannot be extended.")
    if twice := sorted(parts.defined() & _defined_in(base)):
        raise ModelError(
            f"The base model has its own {listing(twice)}. Use another name, or replace an "
            "initializer with Session(initializers=)."
        )
    known = {"", *parts.inputs, *parts.defined(), *_value_names(base)}
    used = [*(name for node in parts.nodes for name in node.inputs), *parts.outputs]
    if base.opsets and (undefined := [name for name in dict.fromkeys(used) if name not in known]):
        raise ModelError(f"The graph is invalid: nothing defines {listing(undefined)}.")
    if base.opsets and not parts.outputs and fields.Graph.OUTPUTS not in base.graph:
        raise ModelError("The graph is invalid: it has no output.")


def _around(parts: Parts, session: Pointer) -> Parts:
    """The parts, with the opsets of the loaded model and those of its inputs that stay."""
    opsets, inputs, defined = dict(parts.opsets), dict(parts.inputs), parts.defined()
    for domain in opsets:
        with suppress(OrtError):
            opsets[domain] = fetch(lib.SessionGetOpsetForDomain, session, encode(domain))
    old = describe.value_infos(session, "Input") + describe.value_infos(
        session, "OverridableInitializer"
    )
    kept = {
        info.name: info.type for info in old if info.name not in defined and info.name not in inputs
    }
    if old and not (inputs or kept):  # Given none, the runtime leaves the inputs as they are.
        raise ModelError("The editor API cannot leave a model with no inputs.")
    return parts._replace(
        opsets=opsets, inputs=inputs | kept if inputs or len(kept) < len(old) else {}
    )


def _check_types(parts: Parts, session: Pointer) -> None:
    """The runtime ignores a new type for one of the base's values."""
    for role, declarations in ("Input", parts.inputs), ("Output", parts.outputs):
        for info in describe.value_infos(session, role):
            declared: Any = declarations.get(info.name)
            shape_counts = role == "Input" and declared and declared.shape is not None
            if declared and (
                declared.dtype != info.dtype or (shape_counts and declared.shape != info.shape)
            ):
                raise ModelError(f"{info.name!r} is {info.type}, and cannot become {declared}.")


def _model(parts: Parts) -> Handle:
    graph = create(lib.CreateGraph)
    for setter, values in (lib.SetGraphInputs, parts.inputs), (lib.SetGraphOutputs, parts.outputs):
        if values:
            _hand_over([_value_info(*value) for value in values.items()], setter, graph.pointer)
    for name, array in parts.initializers.items():
        tensor = dense.copy_of(array)
        check(
            lib.AddInitializerToGraph(graph.pointer, encode(name), tensor.pointer, False),
            ModelError,
        )
        tensor.surrender()
    for node in map(_node, parts.nodes):
        check(lib.AddNodeToGraph(graph.pointer, node.pointer), ModelError)
        node.surrender()
    opsets = text_array(parts.opsets), list(parts.opsets.values()), len(parts.opsets)
    model = create(lib.CreateModel, *opsets, error=ModelError)
    check(lib.AddGraphToModel(model.pointer, graph.pointer), ModelError)
    graph.surrender()
    return model


def _hand_over(
    handles: list[Handle], function: Any, *before: object, after: Iterable[object] = ()
) -> None:
    """Call a function that takes over an array of objects, and clears each that it has taken."""
    pointers = [handle.pointer for handle in handles]
    array = ffi.new(f"{ffi.typeof(pointers[0]).cname}[]", pointers) if pointers else ffi.NULL
    status = function(*before, array, len(handles), *after)
    for index, handle in enumerate(handles):
        if not array[index]:
            handle.surrender()
    check(status, ModelError)


def _node(node: Node) -> Handle:
    names = encode(node.operator), encode(node.domain), encode(node.name)
    values = text_array(node.inputs), len(node.inputs), text_array(node.outputs), len(node.outputs)
    attributes = [_attribute(name, value) for name, value in node.attributes.items()]
    made = ffi.new("OrtNode **")
    _hand_over(attributes, lib.CreateNode, *names, *values, after=[made])
    return Handle(made[0], lib.ReleaseNode)


def _attribute(name: str, value: Any) -> Handle:
    is_list = isinstance(value, list)
    items = value if is_list else [value]
    size = len(items)
    if isinstance(value, bytes):
        kind, data, size = "STRING", ffi.from_buffer(value), len(value)
    elif items and isinstance(items[0], bytes):
        texts = text_array(item.decode(errors="surrogateescape") for item in items)
        kind, data = "STRING", ffi.new("char *[]", texts)
    elif items and isinstance(items[0], float):
        kind, data = "FLOAT", ffi.new("float[]", items)
    else:
        kind, data = "INT", ffi.new("int64_t[]", items)
    code = getattr(lib, f"ORT_OP_ATTR_{kind}{'S' * is_list}")
    return create(lib.CreateOpAttr, encode(name), data, size, code, error=ModelError)


def _value_info(name: str, declared: Type) -> Handle:
    if type(declared) is not TensorType or declared.dtype is None:
        raise ModelError(f"The editor API can declare only tensors, and {name!r} is {declared}.")
    tensor = create(lib.CreateTensorTypeAndShapeInfo)
    check(lib.SetTensorElementType(tensor.pointer, element(declared.dtype).code))
    if (shape := declared.shape) is not None:
        sizes = ffi.new("int64_t[]", [-1 if size is None else size for size in shape])
        check(lib.SetDimensions(tensor.pointer, sizes, len(shape)), ModelError)
        names = text_array(dim or "" for dim in declared.dim_names or [None] * len(shape))
        check(lib.SetSymbolicDimensions(tensor.pointer, names, len(shape)), ModelError)
    info = create(lib.CreateTensorTypeInfo, tensor.pointer, error=ModelError)
    return create(lib.CreateValueInfo, encode(name), info.pointer, error=ModelError)
