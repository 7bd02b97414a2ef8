"""`Binding`: inputs and outputs that stay in place between runs."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from ort_cffi.errors import InputError, RunError, unknown
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.native import check, lib
from ort_cffi.running import feeds
from ort_cffi.running.bindables import bound_run
from ort_cffi.running.bound_values import (
    BoundValue,
    check_overlap,
    fixed_shape,
    input_slot,
    output_slot,
    zeros,
)
from ort_cffi.running.closed import CLOSED
from ort_cffi.running.control import RunControl, RunOptions
from ort_cffi.running.exclusive import Exclusive
from ort_cffi.running.io_binding import NativeBinding
from ort_cffi.types.dtypes import Array

_UNBOUND = object()
_run_bound = lib.run_bound


class Bound(Mapping[str, Any]):
    """A binding's inputs or outputs by name. Each array is a new view, so none can be reshaped."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.slots: dict[str, BoundValue] = {}
        self.results: dict[str, Any] = {}  # What the runtime allocated in the last run.

    def __getitem__(self, name: str) -> Any:
        if name not in self.slots:
            raise KeyError(unknown(f"bound {self.kind}", name, self.slots))
        shown = self.slots[name].shown
        if shown is not None:
            return shown.view() if type(shown) is np.ndarray else shown
        if name not in self.results:
            raise RunError(f"Output {name!r} has no value until a run has succeeded.")
        return self.results[name]

    def __setitem__(self, name: str, _: object) -> NoReturn:
        raise TypeError(f"Refill it with [{name!r}][...] = x, or call bind_{self.kind}().")

    def __contains__(self, name: object) -> bool:
        return name in self.slots

    def __iter__(self) -> Iterator[str]:
        return iter(self.slots)

    def __len__(self) -> int:
        return len(self.slots)

    def __repr__(self) -> str:
        return f"<bound {self.kind}s {list(self.slots)}>"


class Binding(Exclusive):
    """Inputs and outputs that stay where they are from run to run. For one thread at a time.

    `Session.bind` takes each side as a mapping from names to arrays, tensors or devices, or as
    names alone; by default, all of them. A name alone gets a buffer of zeros if its shape is
    fixed, perhaps by `dims`. An output that has no buffer is a new value after each run.
    """

    def __init__(
        self,
        model: LoadedModel,
        inputs: Mapping[str, Any] | Iterable[str] | None,
        outputs: Mapping[str, Any] | Iterable[str] | None,
        dims: Mapping[str, int],
    ) -> None:
        self._model, self._dims = model, dict(dims)
        self._is_free = True
        self._native: NativeBinding | None = None
        self.inputs, self.outputs = Bound("input"), Bound("output")
        if inputs is None:
            inputs = [
                name
                for name in model.required
                if fixed_shape(model.input_types[name], dims) is not None
            ]
        self._buffers: list[Any] = []  # The outputs that could overlap something.
        self._change(self.inputs, self._targets("input", inputs, model.input_types))
        outputs = list(model.output_types) if outputs is None else outputs
        self._change(self.outputs, self._targets("output", outputs, model.output_types))

    def bind_input(self, name: str, source: object) -> None:
        """Bind an array or a value, or a new tensor on a `Device`. None unbinds an optional."""
        self._acquire()
        try:
            if type(source) is np.ndarray and self._swap_like_array(name, source):
                return
        finally:
            self._is_free = True
        self._change(self.inputs, {name: source})

    def bind_output(self, name: str, target: object = "cpu") -> None:
        """Bind an array or a tensor to overwrite, or a device for a new value on each run."""
        self._change(self.outputs, {name: target})

    def clear_inputs(self) -> None:
        self._change(self.inputs, dict.fromkeys(self.inputs, _UNBOUND))

    def clear_outputs(self) -> None:
        self._change(self.outputs, dict.fromkeys(self.outputs, _UNBOUND))

    def run(self, *, timeout: float | None = None, options: RunOptions | None = None) -> None:
        """Run on what the inputs hold now. The results are then in `outputs`."""
        self._acquire()
        try:
            native = self._native or self._prepare()
            if native.before:
                for step in native.before:
                    step()
            if timeout is None and options is None:
                native.flight.launch(_run_bound, native.arguments)
            else:
                self._supervise(native, RunControl(options, timeout))
            if native.tray:
                native.collect()
        except RunError as error:
            raise self._explain(error) from error.__cause__
        finally:
            self._is_free = True

    def synchronize(self) -> None:
        """Wait until the devices have finished with the bound inputs and outputs."""
        self._model.handle  # noqa: B018  Raises if the session is closed.
        if native := self._native:
            check(lib.SynchronizeBoundInputs(native.handle.pointer), RunError)
            check(lib.SynchronizeBoundOutputs(native.handle.pointer), RunError)

    def close(self) -> None:
        """Let go of the session. The bound arrays stay valid."""
        self._model, self._native = CLOSED, None

    def __repr__(self) -> str:
        return f"<Binding {list(self.inputs)} -> {list(self.outputs)}>"

    def _targets(self, kind: str, given: Any, types: Mapping[str, Any]) -> Mapping[str, Any]:
        if isinstance(given, Mapping):
            return given
        targets: dict[str, Any] = {}
        for name in feeds.name_list(given) or ():
            if name not in types:
                raise InputError(unknown(kind, name, types))
            shape = fixed_shape(types[name], self._dims)
            if shape is None and kind == "input":
                raise InputError(
                    f"Input {name!r} has no fixed shape; give dims=, or bind an array."
                )
            targets[name] = "cpu" if shape is None else zeros(types[name], shape)
        return targets

    def _swap_like_array(self, name: str, source: Array) -> bool:
        """An array like the bound one would pass the same checks, which cost more than a run."""
        native, old = self._native, self.inputs.slots.get(name)
        if not (native and old and old.value is None and self._model.cpu_only):
            return False
        array, bound = source.view(), old.shown
        if array.dtype is not bound.dtype or array.shape != bound.shape or not array.flags.carray:
            return False
        for buffer in self._buffers:
            if type(buffer) is not np.ndarray or np.may_share_memory(array, buffer):
                return False
        self._native = None  # In case of Ctrl-C.
        self.inputs.slots[name] = BoundValue(array)
        native.swap_input(name, array)
        self._native = native
        return True

    def _change(self, side: Bound, changes: Mapping[str, Any]) -> None:
        """Make all of these changes, or none."""
        self._acquire()
        try:
            old, slots = side.slots, side.slots.copy()
            for name, given in changes.items():
                if slot := self._slot(side, name, given):
                    slots[name] = slot
                else:
                    slots.pop(name, None)
            if side is self.outputs:
                check_overlap(self.inputs.slots, slots)
                self._buffers = [slot.shown for slot in slots.values() if slot.shown is not None]
                for name in changes:
                    side.results.pop(name, None)
            elif self._buffers:
                check_overlap(slots, self.outputs.slots)
            side.slots, native, self._native = slots, self._native, None
            if native and side is self.inputs and native.swap_inputs(changes, old, slots):
                self._native = native
        finally:
            self._is_free = True

    def _slot(self, side: Bound, name: str, given: object) -> BoundValue | None:
        model, is_input = self._model, side is self.inputs
        types = model.input_types if is_input else model.output_types
        if name not in types:
            raise InputError(unknown(side.kind, name, types))
        if given is _UNBOUND or (given is None and is_input and name in model.optional):
            return None
        try:
            if is_input:
                slot = input_slot(given, types[name], self._dims)
            else:
                slot = output_slot(given, types[name], name in model.input_types)
            if (slot.value or slot.memory) and not model.can_reach(memory := slot.location()):
                raise InputError(f"this session does not use {memory.device.provider}")
        except InputError as cause:
            raise InputError(
                f"Cannot bind {side.kind} {name!r}, which is {types[name]}: {cause}."
            ) from None
        return slot

    def _prepare(self) -> NativeBinding:
        if problems := feeds.name_problems(self._model, self.inputs):
            raise InputError(f"{problems[0]} Use bind_input(), or give dims= to bind().")
        if not self.outputs:
            raise InputError("No output is bound.")
        self._native = native = NativeBinding(
            self._model, self.inputs.slots, self.outputs.slots, self.outputs.results
        )
        return native

    def _supervise(self, native: NativeBinding, supervision: RunControl) -> None:
        if supervision.has_adapters:  # The runtime would run without them, and say nothing.
            raise InputError("Adapters do not apply to a binding. Use Session.run().")
        flight = supervision.own_flight(self._model.is_repeatable) or native.flight
        try:
            supervision.begin([flight])
            flight.launch(_run_bound, bound_run(self._model.handle, flight, native.handle))
        finally:
            supervision.end()
            if supervision.reason:
                self._native = None

    def _explain(self, error: RunError) -> Exception:
        if self._model is CLOSED:
            return error
        if "shape" in error.detail and "output" in error.detail.casefold():
            error.args = (f"{error} If its shape varies, bind the output to 'cpu'.",)
        return feeds.explain(self._model, dict(self.inputs), error)
