"""`Session`: a loaded model, ready to run."""

# The features are imported on first use, so their names must stay unevaluated in signatures.
from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, Self, Unpack, cast
from weakref import WeakSet

from ort_cffi.errors import InputError
from ort_cffi.hardware.devices import Device
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.loading.options import SessionOptions
from ort_cffi.loading.providers import OptionValue
from ort_cffi.loading.recipe import Builder, Recipe
from ort_cffi.model.model_file import ModelSource
from ort_cffi.native import lifecycle, runtime
from ort_cffi.running.control import RunControl, RunOptions
from ort_cffi.running.exclusive import CLOSED
from ort_cffi.running.feeds import Columns, Feed, OutputNames, by_position
from ort_cffi.running.general_run import GeneralRun
from ort_cffi.running.memory import release_memory, reserve_first_region
from ort_cffi.running.outputs import Outputs
from ort_cffi.running.runner import Preparer, Runner
from ort_cffi.types.metadata import Metadata, PlacedNode
from ort_cffi.types.value_types import ValueInfo
from ort_cffi.values.value import to_python

if TYPE_CHECKING:
    from ort_cffi.binding.binding import Binding, Targets
    from ort_cffi.streams.stream import Stream
    from ort_cffi.types.profile import Profile


class Session:
    """A loaded model, which any number of threads may run at once.

    It is a context manager that closes it. It pickles as its options, and its bytes or its path.

    Args:
        model: A path, bytes or an open binary file, in ONNX or ORT format, an `onnx.ModelProto` or
            a `Graph`. Only a path tells where external data is; the others need `data_dir=`.
        **options: The keywords that `SessionOptions` lists.

    Attributes:
        inputs: The name and type of each input that has to be fed.
        outputs: The name and type of each output.
        overridable_initializers: The inputs that have a default, and may be fed by name.
        metadata: What the model says about itself.
        providers: The names of its execution providers, in order of priority.
        threads: How many threads one run may use.

    Raises:
        ModelError: The model cannot be read or loaded.
        InputError: An option's value is not valid.
        ProviderError: A provider that is not optional cannot be used.
        TypeError: There is no such option.

    Examples:
        >>> with ort.Session("relu.onnx") as session:
        ...     outputs = session.run({"x0": [[-1, 2] * 8]})
        >>> outputs["y0"][0, :4]
        array([0., 2., 0., 2.], dtype=float32)
    """

    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    overridable_initializers: tuple[ValueInfo, ...]
    metadata: Metadata
    providers: tuple[str, ...]
    threads: int
    _recipe: Recipe
    _runner: Runner

    def __init__(self, model: ModelSource | Builder, **options: Unpack[SessionOptions]) -> None:
        runtime()
        self._open(Recipe(model, options))

    def run(
        self,
        feed: Feed,
        outputs: OutputNames = None,
        *,
        timeout: float | None = None,
        options: RunOptions | None = None,
    ) -> Outputs:
        """Run the model.

        Args:
            feed: The inputs, as a dict by name, a list by position, or a data frame, which goes
                through `prepare`. Arrays are never cast, but lists and numbers take the input's
                type if they fit. Leave them alone until the run has ended.
            outputs: The names of the outputs to give; all of them by default.
            timeout: The seconds, counted from this call, after which the run is stopped.
            options: Settings for the run, and a way to cancel it.

        Returns:
            The outputs, by position and by name. No later run overwrites them.

        Raises:
            InputError: The feed or a name is wrong.
            RunTimeout: The timeout has passed.
            RunCancelled: The options have been cancelled.
            RunError: The run fails, or the session is closed.
        """
        if timeout is None and options is None:
            return self._runner.run(feed, outputs, to_python, None)
        return RunControl(options, timeout).run(self._runner.run, feed, outputs, to_python)

    def __call__(self, /, *inputs: object, **named_inputs: object) -> Outputs:
        """Run on inputs given as arguments, for all outputs. It is otherwise like `run`."""
        runner, feed = self._runner, named_inputs
        if inputs:
            feed = by_position(inputs, named_inputs, runner.model.input_names)
        return runner.run(feed, None, to_python, None)

    def run_values(
        self,
        feed: Feed,
        outputs: OutputNames = None,
        *,
        timeout: float | None = None,
        options: RunOptions | None = None,
    ) -> Outputs:
        """Run the model, and leave the outputs as `Value`s, which any session can be fed.

        Its arguments and errors are those of `run`. An empty optional is given as None.
        """
        return self._runner.run_values(feed, outputs, timeout, options)

    async def run_async(
        self,
        feed: Feed,
        outputs: OutputNames = None,
        *,
        timeout: float | None = None,
        options: RunOptions | None = None,
    ) -> Outputs:
        """Run the model in another thread, while the event loop goes on.

        Its arguments, result and errors are those of `run`. The timeout includes any wait for a
        thread. Cancelling the task stops the run at its next operator.
        """
        return await self._runner.run_async(feed, outputs, timeout, options)

    def prepare(
        self, data: object, *, columns: Columns | None = None, missing: object = None
    ) -> dict[str, Any]:
        """Make a feed from a table, records or a tokenizer's output.

        Columns go to the inputs of the same name, also where scikit-learn's converter changed it,
        and the others are left out. If the model has one input and no column has its name, all of
        a frame's columns make up its rows, in order; records and dicts need `columns` for that.
        Numbers round to a float type, and must fit any other exactly. Missing axes are added.

        Args:
            data: A pandas, polars or Arrow frame, a dict of columns, a record, a list of records,
                or a tokenizer's output. A model with one input also takes an array or a list.
            columns: The columns that make up the only input, in order, or a dict that gives the
                column or columns of any input.
            missing: What stands for a null, a NaN or a key that a record lacks, or a dict of that by
                column. Without it, a null is NaN for a float input, and the others are errors.

        Returns:
            Arrays by input name, for `run`. They may share memory with the data.

        Raises:
            InputError: An input has no column or the wrong number of them, the columns' order is
                in doubt, or a value does not fit.

        Examples:
            >>> session = ort.Session("relu.onnx")
            >>> sensors = [f"sensor {number}" for number in range(16)]
            >>> record = dict.fromkeys(sensors, 0.5)
            >>> feed = session.prepare([record, record], columns=sensors)
            >>> feed["x0"].dtype, feed["x0"].shape
            (dtype('float32'), (2, 16))
        """
        return self._runner.preparer_for(None).prepare(data, columns, missing)

    def bind(
        self,
        inputs: Targets | None = None,
        outputs: Targets | None = None,
        *,
        dims: Mapping[str, int] | None = None,
    ) -> Binding:
        """Fix where inputs and outputs live, for runs that convert and copy nothing.

        Args:
            inputs: Arrays, tensors or devices by name, or names alone, each of which gets a buffer
                of zeros. The default is the name of each input whose shape is fixed.
            outputs: The same for the outputs; all of their names by default. One whose shape is not
                fixed gets no buffer, and is a new array after each run.
            dims: Sizes for named dynamic dimensions, which fix the shapes that have them.

        Raises:
            InputError: A name is wrong, or what it is given does not fit or cannot be used in place.
        """
        from ort_cffi.binding.binding import Binding

        runner, kind = self._runner, Binding
        if runner.model.capturing_provider:
            from ort_cffi.capture.runs import CapturedBinding

            kind = CapturedBinding
        binding = kind(runner.model, inputs, outputs, dims)
        runner.dependents[id(binding)] = binding
        return binding

    def stream(
        self,
        state: Mapping[str, str] | None = None,
        initial: Mapping[str, object] | Outputs | None = None,
        *,
        dims: Mapping[str, int] | None = None,
    ) -> Stream:
        """Start a series of runs in which some outputs are fed to some inputs of the next.

        A decoder's stream needs only the new tokens, and an encoder's output only once.

        Args:
            state: For each output that is carried, the input that it feeds. By default they are
                found by their names, such as `present.0.key` and `past_key_values.0.key`.
            initial: First values, by input name, or the outputs of a decoder that has read the
                prompt. The rest start as zeros, or empty.
            dims: Sizes for the named dynamic dimensions of those zeros. Without them, a cache
                starts empty, and the batch size is that of the first feed.

        Raises:
            InputError: A name is wrong, an output does not suit its input, or a first value does
                not fit or cannot be made.
        """
        from ort_cffi.streams.stream import Stream

        return Stream(self._runner, state, initial, dims)

    @property
    def placement(self) -> Mapping[str, tuple[PlacedNode, ...]]:
        """The nodes that each provider got, after basic optimisation and before fusions."""
        return self._runner.model.whole_placement()

    @property
    def input_devices(self) -> dict[str, Device]:
        """Where each input is used. One that is there already needs no copy."""
        return self._runner.model.devices("Inputs")

    @property
    def output_devices(self) -> dict[str, Device]:
        """Where each output is made."""
        devices = self._runner.model.devices("Outputs")
        return {info.name: devices[info.name] for info in self.outputs}

    def set_provider_options(self, options: Mapping[str, OptionValue]) -> None:
        """Change options of the loaded providers. Each acts on the keys that it knows.

        Args:
            options: Values by key, such as "ep.dynamic.workload_type".

        Raises:
            ProviderError: A provider refuses one.
        """
        self._runner.model.set_provider_options(options)

    @property
    def profiling_start_ns(self) -> int:
        """The moment that the profile's times count from, in nanoseconds of the runtime's clock."""
        return self._runner.model.profiling_start_ns()

    def end_profiling(self) -> Profile:
        """Stop the profiling that `profile=` started, and give what it recorded.

        Raises:
            OrtError: The session is not profiling, or the trace could not be written.
        """
        from ort_cffi.running.profiling import end_profiling

        return end_profiling(self._runner.model)

    def release_memory(self) -> None:
        """Hand back the host's working memory that earlier runs have left behind.

        A session keeps what its largest run needed, for the next. What runs under way use stays,
        and so does the memory around each output over 64 KB that is still held.

        Examples:
            >>> session = ort.Session("relu.onnx")
            >>> total = session(np.ones((100_000, 16), np.float32))["y0"].sum()
            >>> session.release_memory()
        """
        release_memory(self._runner.model)

    @property
    def closed(self) -> bool:
        """Whether `close()` has been called."""
        return self._runner is CLOSED

    def close(self) -> None:
        """Free the model once the runs under way have ended, and close its bindings and streams.

        Earlier results stay valid.
        """
        runner, self._runner, self._recipe = self._runner, CLOSED, CLOSED
        if runner is not CLOSED:
            runner.close_dependents()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> object:
        return self._recipe.to_state()

    def __setstate__(self, state: object) -> None:
        self._open(Recipe.from_state(state))

    def __repr__(self) -> str:
        from ort_cffi.types.display import signature

        return f"<Session {signature(self)}{' (closed)' if self.closed else ''}>"

    def _repr_html_(self) -> str:
        from ort_cffi.types.display import as_html

        return as_html(self)

    def _open(self, recipe: Recipe) -> None:
        model = recipe.load()
        self.inputs, self.outputs = model.inputs, model.outputs
        self.overridable_initializers = model.overridable_initializers
        self.metadata, self.providers, self.threads = model.metadata, model.providers, model.threads
        self._recipe = recipe
        reserve_first_region(model)
        general_run = GeneralRun
        if model.capturing_provider:
            from ort_cffi.capture.runs import CapturedGeneralRun

            general_run = CapturedGeneralRun
        self._runner = Runner(model, general_run, _make_preparer)
        if model.is_parallel:
            _parallel_sessions.add(self)


def runner_of(session: Session) -> Runner:
    """For the features that are built on a session. Any use of a closed one's raises."""
    return session._runner


def _make_preparer(model: LoadedModel, inputs: Sequence[str] | None) -> Preparer:
    """By default it needs no columns for the state that a stream would find and feed."""
    from ort_cffi.streams.names import find_pairs
    from ort_cffi.tables.preparer import Preparer

    if inputs is None:
        state = set()
        with suppress(InputError):
            state = set(find_pairs(model).values())
        inputs = [name for name in model.input_names if name not in state] or model.input_names
    return Preparer(model, inputs)


class _LoadedOnDemand:
    """Stands for a model, which it loads when it is first asked about it."""

    def __init__(self, recipe: Recipe) -> None:
        self._load = cache(lambda: Recipe.from_state(recipe.to_state()).load())

    def __getattr__(self, name: str) -> object:
        return getattr(self._load(), name)


_parallel_sessions: WeakSet[Session] = WeakSet()


def _reload_parallel_sessions() -> None:
    """They hand all their work to threads that a forked child lacks, and would wait for ever."""
    for session in _parallel_sessions:
        if not session.closed:
            runner, model = session._runner, cast(LoadedModel, _LoadedOnDemand(session._recipe))
            runner.close_dependents()
            session._runner = Runner(model, runner.general_run, _make_preparer)


lifecycle.also_after_fork(_reload_parallel_sessions)
