"""What steers a run: its options and adapters, its cancellation and its timeout."""

import math
import os
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple, Self

from ort_cffi.errors import InputError, ModelError, RunCancelled, RunTimeout
from ort_cffi.loading.providers import OptionValue, as_setting
from ort_cffi.native import Handle, c, check, create, encode, ffi, lib, runtime
from ort_cffi.native.cancellable import CancellableRun, StopReason
from ort_cffi.native.deadlines import clock
from ort_cffi.native.log import LogLevel, severity
from ort_cffi.types.arguments import as_dict, as_list, as_seconds, as_verbosity, refusal
from ort_cffi.types.paths import StrPath

_CANCELLED = partial(RunCancelled, "The run was cancelled.")

# The calls with default settings that no run is using.
_idle_calls: list[CancellableRun] = []


class Adapter:
    """A LoRA adapter, which supplies a model's overridable initializers for the runs that use it.

    Give it to `RunOptions(adapters=)`. Its parameters go to the initializers of the same names.

    Args:
        adapter: The path or the bytes of an `.onnx_adapter` file.

    Raises:
        ModelError: The file cannot be read, or is not an adapter.

    Examples:
        >>> ort.Adapter("absent")
        Traceback (most recent call last):
        ort_cffi.errors.ModelError: Cannot load the adapter 'absent': No such file or directory.
    """

    def __init__(self, adapter: StrPath | bytes | bytearray | memoryview) -> None:
        runtime()
        label = "from bytes"
        try:
            if isinstance(adapter, str | os.PathLike):
                label = repr(os.fspath(adapter))
                # It is read, not mapped, since rewriting the file must not change a live adapter.
                with open(adapter, "rb") as file:
                    adapter = file.read()
            data = bytes(memoryview(adapter))
            creator = lib.CreateLoraAdapterFromArray
            self._handle = create(creator, data, len(data), ffi.NULL, error=ModelError)
        except (OSError, TypeError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise ModelError(f"Cannot load the adapter {label}: {cause}.") from None
        except ModelError as error:
            message = f"Cannot load the adapter {label}: it is damaged, or no .onnx_adapter file."
            raise ModelError(message, error.code, error.detail) from None


class RunSettings(NamedTuple):
    config: Mapping[str, str] = {}
    tag: str | None = None
    log_level: LogLevel | None = None
    verbosity: int | None = None
    adapters: tuple[object, ...] = ()

    def to_native(self) -> Handle[c.OrtRunOptions]:
        handle = create(lib.CreateRunOptions, needs=self.adapters)
        options = handle.pointer
        for key, value in self.config.items():
            check(lib.AddRunConfigEntry(options, encode(key), encode(value)), InputError)
        if self.tag is not None:
            check(lib.RunOptionsSetRunTag(options, encode(self.tag)))
        if self.log_level is not None:
            check(lib.RunOptionsSetRunLogSeverityLevel(options, severity(self.log_level)))
        if self.verbosity is not None:
            check(lib.RunOptionsSetRunLogVerbosityLevel(options, self.verbosity))
        for adapter in self.adapters:
            if not isinstance(adapter, Adapter):
                raise refusal("adapters=", "a list of Adapters", adapter)
            check(lib.RunOptionsAddActiveLoraAdapter(options, adapter._handle.pointer))
        return handle


_DEFAULT_SETTINGS = RunSettings()


class _ConfiguredRun(CancellableRun):
    __slots__ = ("settings",)

    def __init__(self, settings: RunSettings) -> None:
        super().__init__(settings.to_native())
        self.settings = settings


def settings_of(call: CancellableRun) -> RunSettings:
    return call.settings if isinstance(call, _ConfiguredRun) else _DEFAULT_SETTINGS


class RunOptions:
    """Settings for any number of runs, in any number of threads, and a way to cancel them all.

    Args:
        tag: A name for these runs in the log.
        config: The runtime's run config entries. It ignores keys that it does not know.
        log_level: The least severe message that these runs log.
        verbosity: How much a debug build of the runtime logs at the "verbose" level.
        adapters: LoRA adapters to apply.

    Raises:
        InputError: A setting is not valid.

    Examples:
        >>> options = ort.RunOptions(tag="request 7")
        >>> options.cancel()
        >>> ort.Session("relu.onnx").run([[[0] * 16]], options=options)
        Traceback (most recent call last):
        ort_cffi.errors.RunCancelled: The run was cancelled.
    """

    def __init__(
        self,
        *,
        tag: str | None = None,
        config: Mapping[str, OptionValue] | None = None,
        log_level: LogLevel | None = None,
        verbosity: int | None = None,
        adapters: Iterable[Adapter] = (),
    ) -> None:
        runtime()
        self.tag = tag
        self._settings = RunSettings(
            {} if config is None else as_dict("config=", config, as_setting),
            tag,
            log_level,
            None if verbosity is None else as_verbosity("verbosity=", verbosity),
            tuple(as_list("adapters=", adapters)),
        )
        self._cancelled = False
        self._running: set[RunControl] = set()
        self._idle_calls = _idle_calls
        has_settings = any(each is not None for each in (tag, log_level, verbosity))
        if has_settings or config or self._settings.adapters:
            self._idle_calls = [self._new_call()]  # Making one now reports bad settings now.

    @property
    def cancelled(self) -> bool:
        """Whether `cancel()` has been called since the last `reset()`."""
        return self._cancelled

    def cancel(self) -> None:
        """Stop the runs that use these options at their next operator, and refuse new ones.

        It may be called from any thread. Each of those runs raises `RunCancelled`.
        """
        self._cancelled = True
        for control in self._running.copy():
            control.cancel()

    def reset(self) -> None:
        """Undo `cancel()` for later runs."""
        self._cancelled = False

    def __copy__(self) -> Self:
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self), _running=set())
        return twin

    def _new_call(self) -> CancellableRun:
        return _ConfiguredRun(self._settings)


class RunControl:
    """Stops one run when it is cancelled or out of time, which counts from this object's making."""

    __slots__ = ("_call", "_deadline", "_options", "_reason", "_timeout", "on_stop")

    def __init__(self, options: RunOptions | None, timeout: float | None) -> None:
        if options is not None and not isinstance(options, RunOptions):
            raise refusal("options=", "a RunOptions", options)
        self._options = options
        self._timeout = math.inf if timeout is None else as_seconds("timeout=", timeout)
        self._deadline = time.monotonic() + self._timeout
        self._call: CancellableRun | None = None
        self._reason: StopReason | None = None
        # It is called, in whichever thread stops the run, for the sake of one that has not started.
        self.on_stop: Callable[[], None] | None = None

    @property
    def has_settings(self) -> bool:
        """Whether the options do more to a run than let it be cancelled."""
        return self._options is not None and self._options._settings != _DEFAULT_SETTINGS

    def refuse_adapters(self) -> None:
        """The runtime would make a bound run without them, and say nothing."""
        if self._options and self._options._settings.adapters:
            raise InputError("Adapters do not apply to a binding. Use Session.run().")

    def run[*Arguments, T](
        self, action: Callable[[*Arguments, CancellableRun], T], *arguments: *Arguments
    ) -> T:
        """The one supervised call: `action` is lent a call to run the model with."""
        options = self._options
        idle = options._idle_calls if options else _idle_calls
        try:
            call = idle.pop()
        except IndexError:
            call = options._new_call() if options and idle is not _idle_calls else CancellableRun()
        try:
            self._call = call
            self.watch()
            self.raise_if_stopped()
            return action(*arguments, call)
        finally:
            # `_stop` gives its reason before it looks for the call, so no stopped call is kept.
            self._call = None
            self.unwatch()
            if not self._reason:
                idle.append(call)

    def watch(self) -> None:
        if self._options:
            self._options._running.add(self)
            if self._options._cancelled:
                self.cancel()
        if not self._timeout:
            self.expire()
        elif self._deadline < math.inf:
            clock.watch(self, self._deadline)

    def unwatch(self) -> None:
        clock.deadlines.pop(self, None)
        if self._options:
            self._options._running.discard(self)

    def raise_if_stopped(self) -> None:
        if self._reason:
            raise self._reason(None, "The run had not started.")

    def cancel(self) -> None:
        self._stop(_CANCELLED)

    def expire(self) -> None:
        self._stop(partial(RunTimeout, f"The run was stopped after {self._timeout:g} s."))

    def _stop(self, reason: StopReason) -> None:
        self._reason = reason = self._reason or reason
        if call := self._call:
            call.stop(reason)
        elif on_stop := self.on_stop:
            on_stop()
