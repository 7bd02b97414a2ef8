"""The runtime's side of a Python operator: its `OrtCustomOp`, and the kernel of each node."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import TracebackType
from typing import Any, NamedTuple, Protocol

import numpy as np

from ort_cffi.errors import InputError, ModelError, OrtError, RunError
from ort_cffi.native import (
    Pointer,
    callbacks,
    check,
    create,
    encode,
    fetch,
    ffi,
    lib,
    quirks,
    runtime,
)
from ort_cffi.types.dtypes import DType
from ort_cffi.types.value_types import TensorType
from ort_cffi.values import dense
from ort_cffi.values.arrays import as_array
from ort_cffi.values.output_buffer import type_codes

_KINDS = "OrtCustomOpInputOutputCharacteristic[]"


class Attribute(NamedTuple):
    name: str
    kind: Any  # A key of ATTRIBUTE_READERS.
    required: bool


class Signature(NamedTuple):
    name: str
    inputs: tuple[DType, ...]
    defaults: tuple[Any, ...]  # Of the last inputs, before a variadic one.
    variadic: bool
    outputs: tuple[DType, ...]
    attributes: tuple[Attribute, ...]


class Implementation(Protocol):
    function: Callable[..., Any]
    signature: Signature


def _read_array(function: Any, item: str, info: Pointer, name: bytes) -> Any:
    size = ffi.new("size_t *")
    check(function(info, name, ffi.NULL, size))
    items = ffi.new(f"{item}[]", size[0])
    check(function(info, name, items, size))
    return ffi.unpack(items, size[0])


def _read_bytes(info: Pointer, name: bytes) -> Any:
    return _read_array(lib.KernelInfoGetAttribute_string, "char", info, name)[:-1]


def _read_tensor(info: Pointer, name: bytes) -> Any:
    tensor = create(lib.KernelInfoGetAttribute_tensor, info, name, runtime().allocator)
    array = dense.read(tensor.pointer)
    array.flags.writeable = False  # Every run gets the same one.
    return array


ATTRIBUTE_READERS: dict[Any, Callable[[Pointer, bytes], Any]] = {
    int: partial(fetch, lib.KernelInfoGetAttribute_int64),
    bool: lambda info, name: bool(fetch(lib.KernelInfoGetAttribute_int64, info, name)),
    float: partial(fetch, lib.KernelInfoGetAttribute_float),
    bytes: _read_bytes,
    str: lambda info, name: _read_bytes(info, name).decode(errors="surrogateescape"),
    list[int]: partial(_read_array, lib.KernelInfoGetAttributeArray_int64, "int64_t"),
    list[float]: partial(_read_array, lib.KernelInfoGetAttributeArray_float, "float"),
    np.ndarray: _read_tensor,
}


def _holds_something(info: Pointer, name: bytes) -> bool:
    for read in ATTRIBUTE_READERS.values():
        with suppress(OrtError):
            if type(value := read(info, name)) is not list or value:
                return True
    return False


class _Kernel:
    """One node."""

    def __init__(
        self, operator: "weakref.ref[Implementation]", signature: Signature, info: Pointer
    ) -> None:
        # Weak, since the function may well refer to the session that owns this kernel.
        self._operator = operator
        self._signature = signature
        self._attributes = {}
        for attribute in signature.attributes:
            if (value := self._read_attribute(info, attribute)) is not None:
                self._attributes[attribute.name] = value
        self._lists = [name for name, value in self._attributes.items() if type(value) is list]
        self._output_types = list(map(TensorType, signature.outputs))
        self._optional = range(
            _first_optional(signature), len(signature.inputs) - signature.variadic
        )

    def _read_attribute(self, info: Pointer, attribute: Attribute) -> Any:
        name, kind, required = attribute
        try:
            value = ATTRIBUTE_READERS[kind](info, encode(name))
            # Asked for a list, the runtime gives an empty one for an attribute of any other type.
            if type(value) is list and not value and _holds_something(info, encode(name)):
                raise OrtError("It has another type.")
            return value
        except OrtError as error:
            if required or not quirks.blames_absent_attribute(error.detail):
                wanted = kind if hasattr(kind, "__args__") else kind.__name__
                raise ModelError(
                    f"Operator {self._signature.name!r} needs its attribute {name!r}, as {wanted}."
                ) from None
        return None

    def compute(self, context: Pointer) -> None:
        attributes = self._attributes
        if self._lists:  # The function may change them.
            attributes = attributes | {name: attributes[name].copy() for name in self._lists}
        results = self._operator().function(*self._read_inputs(context), **attributes)  # type: ignore[union-attr]
        count = len(self._output_types)
        if count == 1 and not (type(results) is tuple and len(results) == 1):
            results = (results,)
        if not isinstance(results, (tuple, list)) or len(results) != count:
            raise RunError(f"Operator {self._signature.name!r} must return {count} arrays.")
        for index, result in enumerate(results):
            self._write_output(context, index, result)

    def _read_inputs(self, context: Pointer) -> list[Any]:
        inputs: list[Any] = []
        for index in range(fetch(lib.KernelContext_GetInputCount, context)):
            if value := fetch(lib.KernelContext_GetInput, context, index):
                inputs.append(dense.read(value))  # A copy, which the function may keep or change.
            elif index in self._optional:
                inputs.append(self._signature.defaults[index - self._optional.start])
            else:
                inputs.append(None)
        return inputs

    def _write_output(self, context: Pointer, index: int, result: object) -> None:
        declared = self._output_types[index]
        try:
            array = as_array(result, declared)
            place = context, index, array.shape, array.ndim
            if output := fetch(lib.KernelContext_GetOutput, *place, error=RunError):
                dense.write(output, array)
        except InputError as cause:
            wanted = f"Operator {self._signature.name!r} must return {declared}"
            raise RunError(f"{wanted} as output {index}, but {cause}.") from None


def register(operator: Implementation, domain: Pointer) -> object:
    """Add an operator to a domain. What it gives must outlive the domain."""
    signature, weak_operator = operator.signature, weakref.ref(operator)
    kernels: list[Pointer] = []

    def create_kernel(info: Pointer) -> Pointer:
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
    slots = {name: ffi.addressof(lib, f"answer_{name}") for name in answers} | {
        "version": lib.ORT_API_VERSION,
        "CreateKernelV2": lib.on_create_kernel,
        "KernelComputeV2": lib.on_compute,
        "KernelDestroy": ffi.addressof(lib, "leave_kernel"),
    }
    fields = {"op": slots, "owner": ffi.new_handle(create_kernel), **answers}
    described = ffi.new("DescribedOp *", fields)
    check(lib.CustomOpDomain_Add(domain, ffi.addressof(described.op)))
    return described, fields


def _first_optional(signature: Signature) -> int:
    return len(signature.inputs) - signature.variadic - len(signature.defaults)


def _as_status(_: object, exception: BaseException, traceback: TracebackType | None) -> Pointer:
    ticket = callbacks.store_exception(exception.with_traceback(traceback))
    return lib.CreateStatus(lib.ORT_FAIL, ticket.encode())


@ffi.def_extern(onerror=_as_status)  # type: ignore[untyped-decorator]
def on_create_kernel(op: Pointer, _: Pointer, info: Pointer, kernel: Pointer) -> Pointer:
    kernel[0] = ffi.from_handle(ffi.cast("DescribedOp *", op).owner)(info)
    return ffi.NULL


@ffi.def_extern(onerror=_as_status)  # type: ignore[untyped-decorator]
def on_compute(kernel: Pointer, context: Pointer) -> Pointer:
    ffi.from_handle(kernel).compute(context)
    return ffi.NULL
