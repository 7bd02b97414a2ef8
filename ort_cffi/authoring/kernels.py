"""The runtime's side of a Python operator: its `OrtCustomOp`, and the kernel of each node."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import TracebackType
from typing import Any, Final, NamedTuple, Protocol, cast

import numpy as np

from ort_cffi.errors import InputError, ModelError, OrtError, RunError
from ort_cffi.native import c, callbacks, check, create, encode, fetch, ffi, lib, quirks, runtime
from ort_cffi.types.dtypes import Array, DType
from ort_cffi.types.value_types import TensorType
from ort_cffi.values import dense
from ort_cffi.values.arrays import as_array
from ort_cffi.values.output_buffer import type_codes

_KINDS: Final = "OrtCustomOpInputOutputCharacteristic[]"


class Attribute(NamedTuple):
    name: str
    kind: object  # A key of ATTRIBUTE_READERS.
    required: bool


class Signature(NamedTuple):
    name: str
    inputs: tuple[DType, ...]
    defaults: tuple[object, ...]  # Of the last inputs, before a variadic one.
    variadic: bool
    outputs: tuple[DType, ...]
    attributes: tuple[Attribute, ...]


class Implementation(Protocol):
    function: Callable[..., object]
    signature: Signature


def _read_list(
    read: Callable[..., c.OrtStatus], item: str, info: c.OrtKernelInfo, name: bytes
) -> list[Any]:
    """The runtime gives the size first, and then fills an array of so many of the C type `item`."""
    size = ffi.new("size_t *")
    check(read(info, name, ffi.NULL, size))
    items: Any = ffi.new(f"{item}[]", size[0])
    check(read(info, name, items, size))
    return list(items)


def _read_bytes(info: c.OrtKernelInfo, name: bytes) -> bytes:
    characters = _read_list(lib.KernelInfoGetAttribute_string, "char", info, name)
    return b"".join(characters[:-1])  # The last is the NUL that ends it.


def _read_tensor(info: c.OrtKernelInfo, name: bytes) -> Array:
    tensor = create(lib.KernelInfoGetAttribute_tensor, info, name, runtime().allocator)
    array = dense.read(tensor.pointer)
    array.flags.writeable = False  # Every run gets the same one.
    return array


ATTRIBUTE_READERS: dict[object, Callable[[c.OrtKernelInfo, bytes], object]] = {
    int: lambda info, name: fetch(lib.KernelInfoGetAttribute_int64, info, name),
    bool: lambda info, name: bool(fetch(lib.KernelInfoGetAttribute_int64, info, name)),
    float: lambda info, name: fetch(lib.KernelInfoGetAttribute_float, info, name),
    bytes: _read_bytes,
    str: lambda info, name: _read_bytes(info, name).decode(errors="surrogateescape"),
    list[int]: partial(_read_list, lib.KernelInfoGetAttributeArray_int64, "int64_t"),
    list[float]: partial(_read_list, lib.KernelInfoGetAttributeArray_float, "float"),
    np.ndarray: _read_tensor,
}


def _holds_something(info: c.OrtKernelInfo, name: bytes) -> bool:
    for read in ATTRIBUTE_READERS.values():
        with suppress(OrtError):
            if type(value := read(info, name)) is not list or value:
                return True
    return False


class _Kernel:
    """Runs the function for one node, with that node's attributes."""

    def __init__(
        self, operator: weakref.ref[Implementation], signature: Signature, info: c.OrtKernelInfo
    ) -> None:
        # Weak, since the function may well refer to the session that owns this kernel.
        self._operator = operator
        self._signature = signature
        self._attributes = {}
        for attribute in signature.attributes:
            if (value := self._read_attribute(info, attribute)) is not None:
                self._attributes[attribute.name] = value
        self._output_types = list(map(TensorType, signature.outputs))
        self._defaults = dict(enumerate(signature.defaults, _first_optional(signature)))

    def _read_attribute(self, info: c.OrtKernelInfo, attribute: Attribute) -> object:
        name, kind, required = attribute
        try:
            value = ATTRIBUTE_READERS[kind](info, encode(name))
            # Asked for a list, the runtime gives an empty one for an attribute of any other type.
            if type(value) is list and not value and _holds_something(info, encode(name)):
                raise OrtError("It has another type.")
            return value
        except OrtError as error:
            if required or not quirks.blames_absent_attribute(error.detail):
                wanted = kind.__name__ if isinstance(kind, type) else kind
                raise ModelError(
                    f"Operator {self._signature.name!r} needs its attribute {name!r}, as {wanted}."
                ) from None
        return None

    def compute(self, context: c.OrtKernelContext) -> None:
        attributes = {  # The function may change the lists.
            name: value.copy() if isinstance(value, list) else value
            for name, value in self._attributes.items()
        }
        operator = self._operator()
        assert operator is not None  # The loaded model holds it.
        results = operator.function(*self._read_inputs(context), **attributes)
        count = len(self._output_types)
        if count == 1 and not (type(results) is tuple and len(results) == 1):
            results = (results,)
        if not isinstance(results, (tuple, list)) or len(results) != count:
            raise RunError(f"Operator {self._signature.name!r} must return {count} arrays.")
        for index, result in enumerate(results):
            self._write_output(context, index, result)

    def _read_inputs(self, context: c.OrtKernelContext) -> list[object]:
        """Copies, which the function may keep or change, and defaults for those left out."""
        inputs = []
        for index in range(fetch(lib.KernelContext_GetInputCount, context)):
            value = fetch(lib.KernelContext_GetInput, context, index)
            inputs.append(dense.read(value) if value else self._defaults.get(index))
        return inputs

    def _write_output(self, context: c.OrtKernelContext, index: int, result: object) -> None:
        declared = self._output_types[index]
        try:
            array = as_array(result, declared)
            place = context, index, array.shape, array.ndim
            if output := fetch(lib.KernelContext_GetOutput, *place, error=RunError):
                dense.write(output, array)
        except InputError as cause:
            wanted = f"Operator {self._signature.name!r} must return {declared}"
            raise RunError(f"{wanted} as output {index}, but {cause}.") from None


def register(operator: Implementation, domain: c.OrtCustomOpDomain) -> object:
    """Add an operator to a domain. What it gives must outlive the domain."""
    signature, weak_operator = operator.signature, weakref.ref(operator)
    kernels: list[c.CData] = []

    def create_kernel(info: c.OrtKernelInfo) -> c.CData:
        kernels.append(kernel := ffi.new_handle(_Kernel(weak_operator, signature, info)))
        return kernel

    input_kinds = [lib.INPUT_OUTPUT_REQUIRED] * _first_optional(signature)
    input_kinds += [lib.INPUT_OUTPUT_OPTIONAL] * len(signature.defaults)
    input_kinds += [lib.INPUT_OUTPUT_VARIADIC] * signature.variadic
    answers = {
        "GetName": ffi.new("char[]", encode(signature.name)),
        "GetExecutionProviderType": ffi.NULL,  # The CPU's.
        "GetInputTypeCount": len(signature.inputs),
        "GetInputType": type_codes(signature.inputs),
        "GetInputCharacteristic": ffi.new(_KINDS, input_kinds),
        "GetInputMemoryType": ffi.new("OrtMemType[]", len(signature.inputs)),
        "GetVariadicInputMinArity": 0,
        "GetVariadicInputHomogeneity": True,
        "GetOutputTypeCount": len(signature.outputs),
        "GetOutputType": type_codes(signature.outputs),
        "GetOutputCharacteristic": ffi.new(_KINDS, len(signature.outputs)),
    }
    # C functions give each answer from the struct, so the runtime never calls Python for one.
    slots = {name: ffi.addressof(lib, f"answer_{name}") for name in answers} | {
        "version": lib.ORT_API_VERSION,
        "CreateKernelV2": lib.on_create_kernel,
        "KernelComputeV2": lib.on_compute,
        "KernelDestroy": ffi.addressof(lib, "leave_kernel"),
    }
    fields = {"op": slots, "owner": ffi.new_handle(create_kernel), **answers}
    described = ffi.new("DescribedOp *", fields)
    check(lib.CustomOpDomain_Add(domain, ffi.cast("OrtCustomOp *", described)))  # Its first member.
    return described, fields


def _first_optional(signature: Signature) -> int:
    return len(signature.inputs) - signature.variadic - len(signature.defaults)


def _as_status(_: object, exception: BaseException, traceback: TracebackType | None) -> c.OrtStatus:
    ticket = callbacks.store_exception(exception.with_traceback(traceback))
    return lib.CreateStatus(lib.ORT_FAIL, ticket.encode())


@ffi.def_extern(onerror=_as_status)
def on_create_kernel(
    op: c.OrtCustomOp, _: c.OrtApi, info: c.OrtKernelInfo, kernel: c.Pointer[c.CData]
) -> c.Null:
    owner = ffi.from_handle(ffi.cast("DescribedOp *", op).owner)
    kernel[0] = cast("Callable[[c.OrtKernelInfo], c.CData]", owner)(info)
    return ffi.NULL


@ffi.def_extern(onerror=_as_status)
def on_compute(kernel: c.CData, context: c.OrtKernelContext) -> c.Null:
    cast(_Kernel, ffi.from_handle(kernel)).compute(context)
    return ffi.NULL
