"""The runtime's IoBinding, and what has to happen around each of its runs."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from ort_cffi.errors import RunError
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.native import Handle, Pointer, check, create, encode, lib, runtime
from ort_cffi.native.cancellable import CancellableCall
from ort_cffi.running import feeds
from ort_cffi.running.bindables import Bindable, bound_run
from ort_cffi.running.bound_values import BoundValue
from ort_cffi.running.control import new_flight
from ort_cffi.types.dtypes import Array
from ort_cffi.types.value_types import plain_dtype
from ort_cffi.values import dense
from ort_cffi.values.output_buffer import OutputBuffer
from ort_cffi.values.tensor import to_value
from ort_cffi.values.value import to_python


class NativeBinding:
    """The runtime's side of one state of a `Binding`. Most changes make a new one."""

    def __init__(
        self,
        model: LoadedModel,
        inputs: Mapping[str, BoundValue],
        outputs: Mapping[str, BoundValue],
        results: dict[str, Any],
    ) -> None:
        self._model, self._outputs, self._results = model, list(outputs.items()), results
        # A device's tensor must outlive the binding's own reference to it.
        needs = [model.handle, *(slot.value for slot in outputs.values())]
        self.handle = create(lib.CreateIoBinding, model.handle.pointer, needs=needs)
        self.flight: CancellableCall = new_flight(model.is_repeatable)
        self.arguments = bound_run(model.handle, self.flight, self.handle)
        self._swappable: dict[str, Bindable] = {}

        self.before: list[Callable[[], None]] = []
        for name, slot in inputs.items():
            if slot.is_text or model.may_empty(name):
                self.before.append(
                    partial(_bind_copy, self.handle.pointer, model, name, slot.shown)
                )
                continue
            self.before += filter(None, [slot.refresh])
            # For a node on a device, binding copies: so it has to be done for every run.
            needs.append(value := slot.value or dense.from_array(slot.shown))
            self._bind(lib.BindInput, name, value, every_run=not model.cpu_only)
        if not model.cpu_only:
            self.before.append(partial(_checked, lib.SynchronizeBoundInputs, self.handle.pointer))
        for name, slot in self._outputs:
            if slot.memory:
                # Or else each run would overwrite the last one's result, and insist on its shape.
                self._bind(lib.BindOutputToDevice, name, slot.memory.info, every_run=True)
            else:
                self._bind(lib.BindOutput, name, slot.value, every_run=False)

        self.tray: OutputBuffer | None = None
        if any(slot.memory for _, slot in self._outputs):
            self.before.insert(0, results.clear)
            self.tray = OutputBuffer([self._copyable_dtype(*output) for output in self._outputs])
            self._fetch = self.handle.pointer, runtime().allocator, self.tray.pointer

    def swap_inputs(
        self, names: Iterable[str], old: Mapping[str, BoundValue], new: Mapping[str, BoundValue]
    ) -> bool:
        """Put arrays in the place of arrays. False means that this binding must be made anew."""
        for name in names:
            if (
                not (self._model.cpu_only and name in old and name in new)
                or old[name].value
                or new[name].value
            ):
                return False
            self.swap_input(name, new[name].shown)
        return True

    def swap_input(self, name: str, array: Array) -> None:
        if name not in self._swappable:
            self._swappable[name] = Bindable(
                self.handle.pointer, name, array.dtype, is_output=False
            )
        self._swappable[name].bind(array)

    def collect(self) -> None:
        """Take the outputs that the runtime allocated."""
        assert self.tray
        check(lib.fetch_bound(*self._fetch), RunError)
        results = self.tray.unload([self._read] * len(self._outputs))
        for (name, slot), result in zip(self._outputs, results, strict=True):
            if slot.deliver:
                slot.deliver(result)
            elif name in self._model.zip_maps:
                self._results[name] = self._model.zip_maps[name].rows(result)
            else:
                self._results[name] = result

    def _bind(self, function: Any, name: str, target: Any, every_run: bool) -> None:
        pointer = target.pointer if isinstance(target, Handle) else target
        step = partial(_checked, function, self.handle.pointer, encode(name), pointer)
        step()
        if every_run:
            self.before.append(step)

    def _copyable_dtype(self, name: str, slot: BoundValue) -> Any:
        on_host = slot.memory and slot.memory.on_host and name not in self._model.input_types
        return plain_dtype(self._model.fetchable_types[name]) if on_host else None

    def _read(self, tray: OutputBuffer, index: int) -> Any:
        # A device's value crashes if it is released after its session.
        (name, slot), model = self._outputs[index], self._model
        on_host = slot.memory is None or slot.memory.on_host
        value = tray.take(index, None if on_host and model.cpu_only else model.handle)
        if slot.memory is None:
            return None
        if on_host:
            return to_python(value, model.fetchable_types[name], name in model.input_types)
        tensor: Any = to_value(value, model.fetchable_types[name], name in model.input_types)
        return tensor and tensor.to(slot.memory.device)


def _bind_copy(binding: Pointer, model: LoadedModel, name: str, source: object) -> None:
    copy = feeds.to_input(model, name, source)
    _checked(lib.BindInput, binding, encode(name), copy.pointer)


def _checked(function: Any, *arguments: object) -> None:
    check(function(*arguments), RunError)
