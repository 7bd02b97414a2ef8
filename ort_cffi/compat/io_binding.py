"""`IOBinding`."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, Protocol, Self

import numpy as np

import ort_cffi as ort
from ort_cffi.compat.descriptions import NodeArg
from ort_cffi.compat.errors import as_runtime_error
from ort_cffi.compat.values import ElementType, OrtValue, as_dtype, device_name, of_tensor
from ort_cffi.errors import unknown
from ort_cffi.session import runner_of
from ort_cffi.types.dtypes import Array
from ort_cffi.types.value_types import Type
from ort_cffi.values.arrays import why_not_borrowable

_UNBOUND = object()


class _Session(Protocol):
    """What a binding needs of its `InferenceSession`, whose module imports this one."""

    def get_inputs(self) -> list[NodeArg]: ...
    def get_overridable_initializers(self) -> list[NodeArg]: ...


class IOBinding:
    """The inputs and outputs of `InferenceSession.run_with_iobinding`.

    Unlike the official one, it gives new outputs for each run where the runtime allocates them,
    sees a refill of a strided array, and refuses an output that overlaps other bound memory. A
    cache that its operator updates in place may be both an input and an output.
    """

    def __init__(self, session: _Session) -> None:
        self.session = session
        self._input_names = dict.fromkeys(
            each.name for each in (*session.get_inputs(), *session.get_overridable_initializers())
        )
        self._output_types: Mapping[str, Type] = {}
        self._inputs: dict[str, object] = {}
        # For each output, a buffer, or the name of the device that is to allocate it.
        self._targets: dict[str, object] = {}
        # The last run's outputs, unless they are all in buffers.
        self._results: Sequence[object] | None = None
        self._changed()

    def bind_cpu_input(self, name: str, arr_on_cpu: object) -> None:
        """Bind an array. Each run reads what it holds at that time."""
        if name not in self._input_names:
            raise RuntimeError(unknown("input", name, self._input_names))
        if self._inputs.get(name, _UNBOUND) is not arr_on_cpu:
            self._inputs[name] = arr_on_cpu
            self._changed()

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Bind the memory at an address, which the caller must keep alive."""
        device = device_name(device_type, device_id)
        self.bind_ortvalue_input(name, _value_at(buffer_ptr, shape, element_type, device))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Bind a value, on any device."""
        self.bind_cpu_input(name, ortvalue.content)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Have each run allocate an output on a device, or write it to `buffer_ptr`."""
        device = device_name(device_type, device_id)
        if buffer_ptr is None:
            self._bind_target(name, device)
        elif element_type is None or shape is None:
            raise ValueError(
                "An output that is bound to a buffer needs `element_type` and `shape`."
            )
        else:
            self.bind_ortvalue_output(name, _value_at(buffer_ptr, shape, element_type, device))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Have each run write an output into a value."""
        self._bind_target(name, ortvalue.content)

    def get_outputs(self) -> list[OrtValue]:
        """The outputs, where they are, in the order in which they were bound."""
        return [
            OrtValue(result, self._output_types.get(name))
            for name, result in zip(self._targets, self._outputs(), strict=True)
        ]

    get_outputs_as_ortvaluevector = get_outputs

    def copy_outputs_to_cpu(self) -> list[Any]:
        """Copies of the outputs, in the order in which they were bound."""
        return list(map(_copy_to_cpu, self._outputs()))

    def clear_binding_inputs(self) -> None:
        """Unbind every input."""
        self._inputs = {}
        self._changed()

    def clear_binding_outputs(self) -> None:
        """Unbind every output."""
        self._targets, self._results = {}, None
        self._changed()

    def synchronize_inputs(self) -> None:
        """Wait for the devices to finish. Here that covers both the inputs and the outputs."""
        if self._binding:
            self._binding.synchronize()

    synchronize_outputs = synchronize_inputs

    def __copy__(self) -> Self:
        """A binding of the same arrays and buffers, which is then rebound and run on its own."""
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self), _inputs=dict(self._inputs), _targets=dict(self._targets))
        vars(twin).update(_binding=None, _plain_outputs=None)
        return twin

    def _bind_target(self, name: str, target: object) -> None:
        if self._targets.get(name, _UNBOUND) is not target:
            self._targets[name], self._results = target, None
            self._changed()

    def _changed(self) -> None:
        """Forget what `_prepare` chose."""
        self._binding: ort.Binding | None = None
        self._plain_outputs: list[str] | None = None

    def _outputs(self) -> Sequence[object]:
        if self._results is not None:
            return self._results
        return [None if isinstance(target, str) else target for target in self._targets.values()]

    def run_on(self, session: ort.Session, options: ort.RunOptions | None) -> None:
        """What `run_with_iobinding` does. The official class has no such method."""
        self._results = None
        if self._binding is None and self._plain_outputs is None:
            self._prepare(session)
        if self._binding is None:
            self._results = session.run(self._inputs, self._plain_outputs, options=options)
            return
        for source, staged in self._staged:
            staged[...] = source
        self._binding.run(options=options)
        if self._allocates:
            self._results = list(self._binding.outputs.values())

    def _prepare(self, session: ort.Session) -> None:
        """Choose how to run. If the CPU allocates every output, an ordinary run will do."""
        self._output_types = runner_of(session).model.output_types
        devices = [target for target in self._targets.values() if isinstance(target, str)]
        if devices.count("cpu") == len(self._targets):
            self._plain_outputs = list(self._targets)
            return
        # A binding refuses an array that it cannot read in place, so each run copies those.
        inputs = dict(self._inputs)
        self._staged: list[tuple[Array, Array]] = []
        for name, source in self._inputs.items():
            if isinstance(source, np.ndarray) and why_not_borrowable(source):
                inputs[name] = copy = np.array(source, source.dtype.newbyteorder("="), order="C")
                self._staged.append((source, copy))
        self._allocates = bool(devices)
        self._binding = session.bind(inputs, self._targets)


def _value_at(
    address: int, shape: Sequence[int], element_type: ElementType, device: str
) -> OrtValue:
    with as_runtime_error():
        return of_tensor(ort.Tensor.from_address(address, shape, as_dtype(element_type), device))


def _copy_to_cpu(result: object) -> object:
    if type(result) is np.ndarray:
        return result.copy()
    if isinstance(result, ort.Value):
        return result.to_python()
    return deepcopy(result)
