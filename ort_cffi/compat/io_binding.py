"""`IOBinding`."""

from collections.abc import Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np

import ort_cffi as ort
from ort_cffi.compat.errors import as_runtime_error
from ort_cffi.compat.values import OrtValue, as_dtype, device_name, of_tensor
from ort_cffi.errors import unknown

if TYPE_CHECKING:
    from ort_cffi.compat.session import InferenceSession


class IOBinding:
    """Records what is bound. A `Binding` is made only for outputs that are not plain results."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._targets: dict[str, Any] = {}
        self._results: Sequence[Any] | None = None
        self._changed()

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        if name not in self._session._input_types:
            raise RuntimeError(unknown("input", name, self._session._input_types))
        if self._inputs.get(name, self) is not arr_on_cpu:
            self._inputs[name] = arr_on_cpu
            self._changed()

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self.bind_ortvalue_input(
            name, _at(buffer_ptr, shape, element_type, device_name(device_type, device_id))
        )

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue._content)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        device = device_name(device_type, device_id)
        if buffer_ptr is None:
            self._bind_target(name, device)
        elif element_type is None or shape is None:
            raise ValueError(
                "An output that is bound to a buffer needs `element_type` and `shape`."
            )
        else:
            self.bind_ortvalue_output(name, _at(buffer_ptr, shape, element_type, device))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_target(name, ortvalue._content)

    def get_outputs(self) -> list[OrtValue]:
        types = self._session._output_types
        return [
            OrtValue(result, types.get(name))
            for name, result in zip(self._targets, self._outputs(), strict=True)
        ]

    get_outputs_as_ortvaluevector = get_outputs

    def copy_outputs_to_cpu(self) -> list[Any]:
        return list(map(_copy_to_cpu, self._outputs()))

    def clear_binding_inputs(self) -> None:
        self._inputs = {}
        self._changed()

    def clear_binding_outputs(self) -> None:
        self._targets, self._results = {}, None
        self._changed()

    def synchronize_inputs(self) -> None:
        if self._binding:
            self._binding.synchronize()

    synchronize_outputs = synchronize_inputs

    def _bind_target(self, name: str, target: Any) -> None:
        if self._targets.get(name, self) is not target:
            self._targets[name], self._results = target, None
            self._changed()

    def _changed(self) -> None:
        self._binding: ort.Binding | None = None
        self._plain_outputs: list[str] | None = None

    def _outputs(self) -> Sequence[Any]:
        if self._results is not None:
            return self._results
        return [None if isinstance(target, str) else target for target in self._targets.values()]

    def _run(self, session: ort.Session, options: ort.RunOptions | None) -> None:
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
        devices = [target for target in self._targets.values() if isinstance(target, str)]
        if devices.count("cpu") == len(self._targets):
            self._plain_outputs = list(self._targets)
            return
        # A binding refuses an array that it cannot read in place, so those are copied for each run.
        staged = {
            name: np.array(source, source.dtype.newbyteorder("="), order="C")
            for name, source in self._inputs.items()
            if isinstance(source, np.ndarray)
            and not (source.flags.c_contiguous and source.flags.aligned and source.dtype.isnative)
        }
        self._staged = [(self._inputs[name], array) for name, array in staged.items()]
        self._allocates = bool(devices)
        self._binding = session.bind(self._inputs | staged, self._targets)


def _at(address: int, shape: Sequence[int], element_type: Any, device: str) -> OrtValue:
    with as_runtime_error():
        return of_tensor(ort.Tensor.from_address(address, shape, as_dtype(element_type), device))


def _copy_to_cpu(result: Any) -> Any:
    if type(result) is np.ndarray:
        return result.copy()
    return result.to_python() if isinstance(result, ort.Value) else deepcopy(result)
