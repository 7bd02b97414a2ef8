"""`Binding`: inputs and outputs that stay in place between runs."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from ort_cffi.binding.bound_run import BoundRun
from ort_cffi.binding.bound_values import BoundValue, bound_input, bound_output
from ort_cffi.binding.overlap import check_overlap
from ort_cffi.errors import InputError, OrtError, RunError, unknown
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.native import lib, quirks
from ort_cffi.running import feeds
from ort_cffi.running.control import RunControl, RunOptions
from ort_cffi.running.exclusive import CLOSED, Exclusive
from ort_cffi.types.dtypes import Array
from ort_cffi.types.value_types import Type
from ort_cffi.values.tensor import Tensor, is_viewable

# Arrays, tensors or devices by name, or names alone.
type Targets = Mapping[str, object] | Iterable[str]

_UNBOUND = object()
_run_bound = lib.run_bound


class BoundSide(Mapping[str, Any]):
    """A binding's inputs or outputs by name. Each array is a new view, so none can be reshaped."""

    def __init__(self, kind: str, types: Mapping[str, Type]) -> None:
        self.kind, self.types = kind, types
        self.bound: dict[str, BoundValue] = {}
        self.results: dict[str, object] = {}  # The runtime allocated these in the last run.

    def __getitem__(self, name: str) -> Any:
        if name not in self.bound:
            raise KeyError(unknown(f"bound {self.kind}", name, self.bound))
        target = self.bound[name].target
        if target is None:
            if name not in self.results:
                raise RunError(f"Output {name!r} has no value until a run has succeeded.")
            return self.results[name]
        if isinstance(target, np.ndarray):
            return target.view()
        return target.numpy() if isinstance(target, Tensor) and is_viewable(target) else target

    def __setitem__(self, name: str, _: object) -> NoReturn:
        raise TypeError(f"Refill it with [{name!r}][...] = x, or call bind_{self.kind}().")

    def __contains__(self, name: object) -> bool:
        return name in self.bound

    def __iter__(self) -> Iterator[str]:
        return iter(self.bound)

    def __len__(self) -> int:
        return len(self.bound)

    def __repr__(self) -> str:
        return f"<bound {self.kind}s {list(self.bound)}>"


class Binding(Exclusive):
    """Inputs and outputs that stay where they are from run to run. `Session.bind` makes one.

    It serves one thread at a time, and cannot be copied. **Each run overwrites the output buffers.**
    An output that is bound to a device instead is a new value after each run.

    Attributes:
        inputs: The bound inputs by name. Refill an array in place, or a device's tensor by `fill`.
        outputs: The bound outputs by name.

    Examples:
        >>> binding = ort.Session("relu.onnx").bind(dims={"N": 1})
        >>> binding.inputs["x0"][...] = 2
        >>> binding.run()
        >>> float(binding.outputs["y0"].sum())
        32.0
    """

    def __init__(
        self,
        model: LoadedModel,
        inputs: Targets | None,
        outputs: Targets | None,
        dims: Mapping[str, int] | None,
    ) -> None:
        self._model, self._dims = model, feeds.checked_dims(dims)
        self._is_free = True
        self._run: BoundRun | None = None
        self.inputs = BoundSide("input", model.input_types)
        self.outputs = BoundSide("output", model.output_types)
        if inputs is None:
            blanks = {
                name: feeds.zeros(model.input_types[name], self._dims) for name in model.required
            }
            inputs = {name: blank for name, blank in blanks.items() if blank is not None}
        self._change(self.inputs, self._targets(self.inputs, inputs))
        outputs = list(model.output_types) if outputs is None else outputs
        self._change(self.outputs, self._targets(self.outputs, outputs))

    def bind_input(self, name: str, source: object) -> None:
        """Bind an input.

        Args:
            name: The input's name.
            source: An array or a value to use in place, a list to convert, or a `Device` for a new
                tensor of zeros there. None unbinds an optional.

        Raises:
            InputError: There is no such input, or the source does not fit it or cannot be used in
                place. The binding is then as it was.
        """
        self._change(self.inputs, {feeds.check_name(name): source})

    def bind_output(self, name: str, target: object = "cpu") -> None:
        """Bind an output.

        Args:
            name: The output's name.
            target: An array or a tensor for each run to overwrite, or a device on which each run
                gives a new value.

        Raises:
            InputError: There is no such output, or the target does not fit it, is read-only, or
                overlaps something else that is bound. The binding is then as it was. Only a cache
                that its operator is made to update may be both an input and an output.
        """
        self._change(self.outputs, {feeds.check_name(name): target})

    def clear_inputs(self) -> None:
        """Unbind every input."""
        self._change(self.inputs, dict.fromkeys(self.inputs, _UNBOUND))

    def clear_outputs(self) -> None:
        """Unbind every output."""
        self._change(self.outputs, dict.fromkeys(self.outputs, _UNBOUND))

    def run(self, *, timeout: float | None = None, options: RunOptions | None = None) -> None:
        """Run on what the inputs hold now. The results are then in `outputs`.

        Args:
            timeout: The seconds after which the run is stopped.
            options: Settings for the run, and a way to cancel it. They cannot have adapters.

        Raises:
            InputError: An input is not bound, or no output is.
            RunError: The run fails or is stopped, or the binding is closed or in use.
        """
        self._acquire()
        try:
            run = self._run or self._prepare()
            if timeout is None and options is None:
                if run.preparations:
                    for prepare in run.preparations:
                        prepare()
                run.call.launch(_run_bound, run.arguments)
            else:
                control = RunControl(options, timeout)
                control.refuse_adapters()
                control.run(run.prepare_and_launch)
            if run.allocates:
                run.collect()
        except RunError as error:
            raise self._explain(error) from error.__cause__
        finally:
            self._is_free = True

    def synchronize(self) -> None:
        """Wait until the devices have finished with the bound inputs and outputs.

        Raises:
            RunError: A device fails, or the binding is closed.
        """
        if self._model is CLOSED:
            raise RunError("The session is closed.")
        if run := self._run:
            run.binding.synchronize_inputs()
            run.binding.synchronize_outputs()

    def close(self) -> None:
        """Let go of the session. The bound arrays stay valid."""
        self._model, self._run = CLOSED, None

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A binding cannot be copied or pickled, since the copy would write to the same "
            "buffers. Make another with Session.bind()."
        )

    def __repr__(self) -> str:
        return f"<Binding {list(self.inputs)} -> {list(self.outputs)}>"

    def _targets(self, side: BoundSide, given: Targets) -> Mapping[str, object]:
        """A name alone gets a buffer of zeros if its shape is fixed."""
        if isinstance(given, Mapping):
            return given
        targets: dict[str, object] = {}
        for name in feeds.name_list(given) or ():
            if name not in side.types:
                raise InputError(unknown(side.kind, name, side.types))
            blank = feeds.zeros(side.types[name], self._dims)
            if blank is None and side is self.inputs:
                raise InputError(
                    f"Input {name!r} has no fixed shape; give dims=, or bind an array."
                )
            targets[name] = "cpu" if blank is None else blank
        return targets

    def _array_in_place(self, bound: BoundValue | None) -> Array | None:
        """The input's array, if the runtime reads that itself on every run."""
        if bound and bound.value is None and self._model.cpu_only:
            return bound.target if isinstance(bound.target, np.ndarray) else None
        return None

    def _change(self, side: BoundSide, changes: Mapping[str, object]) -> None:
        """Make all of these changes, or none."""
        self._acquire()
        try:
            old, new = side.bound, side.bound.copy()
            for name, given in changes.items():
                if bound := self._checked(side, name, given):
                    new[name] = bound
                else:
                    new.pop(name, None)
            if side is self.outputs:
                check_overlap(self._model, self.inputs.bound, new)
                for name in changes:
                    side.results.pop(name, None)
            else:
                check_overlap(self._model, new, self.outputs.bound)
            run, self._run = self._run, None
            side.bound = new
            if run is None or side is self.outputs:
                return
            # If arrays have only taken the place of arrays, the rest can stay as it is.
            for name in changes:
                array = self._array_in_place(new.get(name))
                if array is None or self._array_in_place(old.get(name)) is None:
                    return
                run.bind_array(name, array)
            self._run = run
        finally:
            self._is_free = True

    def _checked(self, side: BoundSide, name: str, given: object) -> BoundValue | None:
        model, is_input = self._model, side is self.inputs
        if name not in side.types:
            raise InputError(unknown(side.kind, name, side.types))
        if given is _UNBOUND or (given is None and is_input and name in model.optional):
            return None
        declared = side.types[name]
        try:
            if is_input:
                bound = bound_input(given, declared, self._dims)
            else:
                bound = bound_output(given, declared, name in model.input_types)
            if not model.can_reach(memory := bound.location()):
                raise InputError(f"this session does not use {memory.device.provider}")
        except InputError as cause:
            message = f"Cannot bind {side.kind} {name!r}, which is {declared}: {cause}."
            raise InputError(message) from None
        return bound

    def _check_complete(self) -> None:
        if problems := feeds.name_problems(self._model, self.inputs):
            raise InputError(f"{problems[0]} Use bind_input(), or give dims= to bind().")
        if not self.outputs:
            raise InputError("No output is bound.")

    def _prepare(self) -> BoundRun:
        self._check_complete()
        run = BoundRun(self._model, self.inputs.bound, self.outputs.bound, self.outputs.results)
        self._run = run
        return run

    def _explain(self, error: RunError) -> OrtError:
        if self._model is CLOSED:
            return error
        if quirks.blames_output_shape(error.detail):
            error.args = (f"{error} If its shape varies, bind the output to 'cpu'.",)
        return feeds.explain(self._model, dict(self.inputs), error)
