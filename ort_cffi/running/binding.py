"""`Binding`: inputs and outputs that stay in place between runs."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from ort_cffi.errors import InputError, RunError, unknown
from ort_cffi.loading.model import Model
from ort_cffi.native import check, lib
from ort_cffi.running import feeds
from ort_cffi.running.native_binding import NativeBinding
from ort_cffi.running.runner import CLOSED
from ort_cffi.running.slots import Slot, check_overlap, fixed_shape, input_slot, output_slot, zeros
from ort_cffi.running.supervision import RunOptions, Supervision

_UNBOUND = object()
_run_with_binding = lib.RunWithBinding


class Bound(Mapping[str, Any]):
    """A binding's inputs or outputs by name. Each array is a new view, so none can be reshaped."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self.slots: dict[str, Slot] = {}
        self.results: dict[str, Any] = {}  # What the runtime allocated in the last run.

    def __getitem__(self, name: str) -> Any:
        if name not in self.slots:
            raise KeyError(unknown(f"bound {self._kind}", name, self.slots))
        shown = self.slots[name].shown
        if shown is not None:
            return shown.view() if type(shown) is np.ndarray else shown
        if name not in self.results:
            raise RunError(f"Output {name!r} has no value until a run has succeeded.")
        return self.results[name]

    def __setitem__(self, name: str, _: object) -> NoReturn:
        raise TypeError(f"Refill it with [{name!r}][...] = x, or call bind_{self._kind}().")

    def __contains__(self, name: object) -> bool:
        return name in self.slots

    def __iter__(self) -> Iterator[str]:
        return iter(self.slots)

    def __len__(self) -> int:
        return len(self.slots)

    def __repr__(self) -> str:
        return f"<bound {self._kind}s {list(self.slots)}>"


class Binding:
    """Inputs and outputs that stay where they are from run to run. For one thread at a time.

    `Session.bind` takes each side as a mapping from names to arrays, tensors or devices, or as
    names alone; by default, all of them. A name alone gets a buffer of zeros if its shape is
    fixed, perhaps by `dims`. An output that has no buffer is a new value after each run.
    """

    def __init__(
        self,
        model: Model,
        inputs: Mapping[str, Any] | Iterable[str] | None,
        outputs: Mapping[str, Any] | Iterable[str] | None,
        dims: Mapping[str, int],
    ) -> None:
        self._model, self._dims = model, dict(dims)
        self._free = [True]  # Taken while the binding is in use.
        self._native: NativeBinding | None = None
        self.inputs, self.outputs = Bound("input"), Bound("output")
        if inputs is None:
            inputs = [
                name
                for name in model.required
                if fixed_shape(model.input_types[name], dims) is not None
            ]
        self._change(
            self._targets("input", inputs, model.input_types),
            self._targets(
                "output", model.output_types if outputs is None else outputs, model.output_types
            ),
        )

    def bind_input(self, name: str, source: object) -> None:
        """Bind an array or a value, or a new tensor on a `Device`. None unbinds an optional."""
        self._change({name: source}, {})

    def bind_output(self, name: str, target: object = "cpu") -> None:
        """Bind an array or a tensor to overwrite, or a device for a new value on each run."""
        self._change({}, {name: target})

    def clear_inputs(self) -> None:
        self._change(dict.fromkeys(self.inputs, _UNBOUND), {})

    def clear_outputs(self) -> None:
        self._change({}, dict.fromkeys(self.outputs, _UNBOUND))

    def run(self, *, timeout: float | None = None, options: RunOptions | None = None) -> None:
        """Run on what the inputs hold now. The results are then in `outputs`."""
        try:
            self._free.pop()
        except IndexError:
            raise _in_use() from None
        try:
            native = self._native or self._prepare()
            if native.before:
                for step in native.before:
                    step()
            if timeout is None and options is None:
                native.flight.launch(_run_with_binding, native.arguments)
            else:
                self._supervise(native, Supervision(options, timeout))
            if native.tray:
                native.collect()
        except RunError as error:
            raise self._explain(error) from error.__cause__
        finally:
            self._free.append(True)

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
        if isinstance(given, Mapping) and given is not types:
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

    def _change(self, sources: Mapping[str, Any], targets: Mapping[str, Any]) -> None:
        """Make all of these changes, or none."""
        model = self._model
        try:
            self._free.pop()
        except IndexError:
            raise _in_use() from None
        try:
            unbound = {name: _UNBOUND for name in model.optional if sources.get(name, ...) is None}
            inputs = self._changed("input", self.inputs, {**sources, **unbound})
            outputs = self._changed("output", self.outputs, targets)
            if any(slot.shown is not None for slot in outputs.values()):
                check_overlap(inputs, outputs)
            self.inputs.slots, self.outputs.slots, self._native = inputs, outputs, None
            for name in targets:
                self.outputs.results.pop(name, None)
        finally:
            self._free.append(True)

    def _changed(self, kind: str, bound: Bound, changes: Mapping[str, Any]) -> dict[str, Slot]:
        model, slots = self._model, dict(bound.slots)
        types = model.input_types if kind == "input" else model.output_types
        for name, given in changes.items():
            if name not in types:
                raise InputError(unknown(kind, name, types))
            if given is _UNBOUND:
                slots.pop(name, None)
                continue
            try:
                if kind == "input":
                    slots[name] = input_slot(given, types[name], self._dims)
                else:
                    slots[name] = output_slot(given, types[name], name in model.input_types)
                if not model.can_reach(memory := slots[name].location()):
                    raise InputError(f"this session does not use {memory.device.provider}")
            except InputError as cause:
                raise InputError(
                    f"Cannot bind {kind} {name!r}, which is {types[name]}: {cause}."
                ) from None
        return slots

    def _prepare(self) -> NativeBinding:
        if problems := feeds.name_problems(self._model, self.inputs):
            raise InputError(f"{problems[0]} Use bind_input(), or give dims= to bind().")
        if not self.outputs:
            raise InputError("No output is bound.")
        self._native = native = NativeBinding(
            self._model, self.inputs.slots, self.outputs.slots, self.outputs.results
        )
        return native

    def _supervise(self, native: NativeBinding, supervision: Supervision) -> None:
        if supervision.has_adapters:  # The runtime would run without them, and say nothing.
            raise InputError("Adapters do not apply to a binding. Use Session.run().")
        flight = supervision.own_flight(self._model.is_repeatable) or native.flight
        session, _, binding = native.arguments
        try:
            supervision.begin([flight])
            flight.launch(_run_with_binding, (session, flight.pointer, binding))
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


def _in_use() -> RunError:
    return RunError("This binding is in use by another call. Give each thread its own.")
