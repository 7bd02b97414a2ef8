"""Execution providers: what the user asks for, and the one way to append each."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from ort_cffi.errors import OrtError, ProviderError, listing, unknown
from ort_cffi.hardware.devices import (
    CPU_PROVIDER,
    CUDA_PROVIDER,
    OPENVINO_PROVIDER,
    Device,
    DeviceType,
    device_pointer,
    devices,
    devices_of,
    loaded_devices,
    short_name,
)
from ort_cffi.hardware.nvidia import missing_library_hint, preload_nvidia_wheels
from ort_cffi.hardware.packages import has_plugin, how_to_get
from ort_cffi.loading import provider_settings
from ort_cffi.native import (
    c,
    check,
    create,
    decode,
    encode,
    fetch_array,
    ffi,
    lib,
    quirks,
    runtime,
    text_array,
)
from ort_cffi.native.log import errors_logged, logger
from ort_cffi.types.arguments import as_dict, as_flag, as_list, as_text, refusal
from ort_cffi.types.metadata import FrozenDict

type OptionValue = str | int | float | bool | os.PathLike[str]


class _Known(NamedTuple):
    name: str
    # For a provider with its own functions: the word in Create...ProviderOptions, and the
    # suffix of SessionOptionsAppendExecutionProvider_...
    functions: tuple[str, str] | None = None
    needs_cuda: bool = False


KNOWN = {
    short_name(known.name): known
    for known in (
        _Known("NvTensorRTRTXExecutionProvider", needs_cuda=True),
        _Known("TensorrtExecutionProvider", ("TensorRT", "TensorRT_V2"), needs_cuda=True),
        _Known("CUDAExecutionProvider", ("CUDA", "CUDA_V2"), needs_cuda=True),
        _Known("MIGraphXExecutionProvider"),
        _Known("ROCMExecutionProvider", ("ROCM", "ROCM")),
        _Known("OpenVINOExecutionProvider"),
        _Known("DnnlExecutionProvider", ("Dnnl", "Dnnl")),
        _Known("CANNExecutionProvider", ("CANN", "CANN")),
        *(
            _Known(f"{name}ExecutionProvider")
            for name in ("QNN", "Dml", "WebGpu", "VitisAI", "CoreML", "SNPE", "Xnnpack", "Azure")
        ),
        _Known(CPU_PROVIDER),
    )
}
_ALIASES = {"onednn": "dnnl", "directml": "dml"}
_POLICIES_FOR_GPUS = ("prefer_gpu", "max_performance")


class Provider:
    """An execution provider, or one of its devices, with options.

    Args:
        name: A provider's name in any spelling, such as "cuda", or a `Device`.
        optional: Whether a session goes on without this provider if it cannot be used. If the
            runtime has the provider, a warning says why.
        **options: The provider's own options, as text, numbers, bools or paths.

    Raises:
        ProviderError: `name` is neither a name nor a device.
        InputError: An option's value is of another kind.

    Examples:
        >>> gpu = ort.Provider("cuda", optional=True, device_id=0)
        >>> ort.Session("relu.onnx", providers=[gpu]).providers[-1]
        'CPUExecutionProvider'
    """

    __module__ = "ort_cffi"  # Pickles name it by its public name.

    def __init__(
        self, /, name: str | Device, *, optional: bool = False, **options: OptionValue
    ) -> None:
        if not isinstance(name, str | Device):
            raise ProviderError(f"A provider is a name or a Device, but got {name!r}.")
        self.name = name.provider if isinstance(name, Device) else name
        self.devices = [name] if isinstance(name, Device) else []
        self.optional = as_flag("optional=", optional)
        self.options = as_settings(self.name, options)

    def __getstate__(self) -> dict[str, object]:
        if provider_settings.has_stream(_key(self.name), self.options):
            raise TypeError("A user_compute_stream is an address, so it cannot be pickled.")
        devices = [
            vars(device) | {"type": device.type.value, "metadata": dict(device.metadata)}
            for device in self.devices
        ]
        return vars(self) | {"devices": devices}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, devices=[])
        for device in state["devices"]:
            plain = device if isinstance(device, dict) else vars(device)
            typed = {"type": DeviceType(plain["type"]), "metadata": FrozenDict(plain["metadata"])}
            self.devices.append(Device(**plain | typed))

    def __repr__(self) -> str:
        options = "".join(f", {key}={value!r}" for key, value in sorted(self.options.items()))
        return f"Provider({self.devices or self.name!r}, optional={self.optional}{options})"


type ProviderChoice = str | Device | Provider | tuple[str | Device, Mapping[str, OptionValue]]


def available_providers() -> list[str]:
    """List the providers built into the runtime, and those of registered plugins.

    Returns:
        Their full names, with the CPU's last. One that is listed may still lack its hardware.

    Examples:
        >>> ort.available_providers()[-1]
        'CPUExecutionProvider'
    """
    names = dict.fromkeys([device.provider for device in loaded_devices()] + _built_in())
    return sorted(names, key=lambda name: name == CPU_PROVIDER)


def as_setting(what: str, value: object) -> str:
    """The value of a provider's option or of a config entry, as the runtime takes it."""
    if isinstance(value, os.PathLike):
        value = os.fsdecode(value)
    elif isinstance(value, bool | np.bool_):
        value = int(value)
    elif value is None or (isinstance(value, Iterable) and not isinstance(value, str)):
        raise refusal(what, "text, a number, a bool or a path", value)
    return as_text(what, str(value))


def as_settings(provider: str, options: object) -> dict[str, str]:
    """A provider's options as text, with bools spelled as that provider reads them."""

    def spelled(what: str, value: object) -> str:
        if isinstance(value, bool | np.bool_):
            return provider_settings.bool_text(_key(provider), bool(value))
        return as_setting(what, value)

    return as_dict("a provider's options", options, spelled)


def gather(choices: object, prefixed: object = None) -> tuple[Provider, ...]:
    """One `Provider` for each that is named, with its options from both places. The CPU is in."""
    if isinstance(choices, str | Device | Provider):
        choices = [choices]
    settings = {} if prefixed is None else as_dict("provider_options=", prefixed, _checked_setting)
    gathered: dict[str, Provider] = {}
    for given in map(_as_provider, [*as_list("providers=", choices), "cpu"]):
        key = _key(given.name)
        provider = gathered.setdefault(key, Provider(given.name, optional=given.optional))
        provider.devices += [device for device in given.devices if device not in provider.devices]
        provider.options = given.options | provider.options
    for full_key, value in settings.items():
        prefix, dot, option = full_key.partition(".")
        if not dot:
            example = f"CUDAExecutionProvider.{full_key}"
            raise ProviderError(f"provider_options needs prefixed keys, such as {example!r}.")
        if provider_in_use := gathered.get(_key(prefix)):
            provider_in_use.options = as_settings(prefix, {option: value}) | provider_in_use.options
    return tuple(gathered.values())


def with_policy(providers: Sequence[Provider], policy: str | None) -> Sequence[Provider]:
    """The providers to append. A policy chooses only among the devices that the runtime lists."""
    if policy is None:
        return providers
    gpus = [device for device in devices() if device.provider == CUDA_PROVIDER]
    if gpus and policy in _POLICIES_FOR_GPUS and not device_pointer(gpus[0]):
        return [Provider(gpus[0]), *providers]
    return providers


def append_all(options: c.OrtSessionOptions, providers: Sequence[Provider]) -> tuple[str, ...]:
    """Append in order of priority, and give the full names of those that were appended."""
    names = []
    for provider in providers:
        if reasons := ignored_options(provider):
            raise provider_error(provider.name, OrtError(" ".join(reasons.values())))
        try:
            with errors_logged() as logged:
                names.append(_append(options, provider, last=provider is providers[-1]))
        except OrtError as error:
            problem = provider_error(provider.name, error, logged)
            if not provider.optional:
                raise problem from None
            is_present = _key(provider.name) in map(short_name, available_providers())
            log = logger().warning if is_present else logger().info
            log("Going on without an optional provider. %s", problem)
    return tuple(names)


def ignored_options(provider: Provider) -> dict[str, str]:
    """The options that would have no effect, each with the reason."""
    return provider_settings.ignored(_key(provider.name), provider.options)


def capturing_provider(
    providers: Sequence[Provider], in_use: Sequence[str], config: Mapping[str, str]
) -> str | None:
    """The short name of the provider that replays recordings of earlier runs, if one does."""
    settings = {_key(provider.name): provider.options for provider in providers}
    for key in map(short_name, in_use):
        if provider_settings.captures_graphs(key, settings.get(key, {}), config):
            return key
    return None


def uses_cuda(names: Iterable[str]) -> bool:
    """Whether any of these providers works in CUDA's memory."""
    return any(KNOWN[key].needs_cuda for key in map(_key, names) if key in KNOWN)


def may_use_cuda(appended: Iterable[str], policy: str | None) -> bool:
    """Whether a session that is yet to be made may come to work in CUDA's memory."""
    return uses_cuda(appended) or (policy in _POLICIES_FOR_GPUS and bool(devices_of("cuda")))


def provider_error(name: str, error: OrtError, logged: Sequence[str] = ()) -> ProviderError:
    """Some providers only log the cause of their failure. Those lines are `logged`."""
    causes = [quirks.plain_cause(line) for line in logged if line not in error.detail]
    detail = "\n".join([error.detail, *logged])
    cause = missing_library_hint(detail) or " ".join(causes) or str(error)
    if _key(name) == "openvino" and quirks.blames_openvino_import(detail):
        cause = (
            f"it cannot read the compiled model ({cause}). On a CPU that takes OpenVINO's "
            "IR frontend library, which the onnxruntime-openvino wheel lacks."
        )
    return ProviderError(f"Cannot use provider {name!r}: {cause}", error.code, detail)


def _checked_setting(what: str, value: object) -> object:
    """The value as it is, since its spelling depends on the provider."""
    as_setting(what, value)
    return value


def _as_provider(choice: object) -> Provider:
    if isinstance(choice, Provider):
        return choice
    if isinstance(choice, tuple | list) and len(choice) == 2 and isinstance(choice[1], Mapping):
        provider = Provider(choice[0])
        provider.options = as_settings(provider.name, choice[1])
        return provider
    return Provider(cast(str, choice))  # This refuses anything but a name or a device.


def _key(name: str) -> str:
    return _ALIASES.get(short_name(name), short_name(name))


def _built_in() -> list[str]:
    runtime()
    names, count = fetch_array(lib.GetAvailableProviders)
    try:
        return [decode(name) for name in ffi.unpack(names, count)]
    finally:
        check(lib.ReleaseAvailableProviders(names, count))


def _append(options: c.OrtSessionOptions, provider: Provider, last: bool) -> str:
    key = _key(provider.name)
    settings = provider_settings.completed(key, provider.options)
    if key == "cpu":
        _configure_cpu(options, settings)
        if last:  # Where the runtime puts it anyway.
            return CPU_PROVIDER
    built_in = {short_name(name): name for name in _built_in() if name != CPU_PROVIDER}
    known = KNOWN.get(key, _Known(provider.name))
    if known.needs_cuda:
        preload_nvidia_wheels()
    chosen = provider.devices or ([] if key in built_in else devices_of(key)[:1])
    pointers = [pointer for pointer in map(device_pointer, chosen) if pointer]
    if len(pointers) < len(chosen):
        settings, pointers = settings | _settings_that_select(chosen), []
    pairs = text_array(settings), text_array(settings.values()), len(settings)

    if pointers:
        append = lib.SessionOptionsAppendExecutionProvider_V2
        check(append(options, runtime().env, pointers, len(pointers), *pairs))
        return chosen[0].provider
    if key not in built_in:
        raise ProviderError(_why_absent(provider.name))
    if known.functions:
        word, suffix = known.functions
        own = create(getattr(lib, f"Create{word}ProviderOptions"))
        check(getattr(lib, f"Update{word}ProviderOptions")(own.pointer, *pairs))
        check(getattr(lib, f"SessionOptionsAppendExecutionProvider_{suffix}")(options, own.pointer))
    else:
        check(lib.SessionOptionsAppendExecutionProvider(options, encode(built_in[key]), *pairs))
    return built_in[key]


def _settings_that_select(chosen: list[Device]) -> dict[str, str]:
    """A device that the runtime does not list is chosen through its provider's options."""
    device, *others = chosen
    if others:
        raise ProviderError(f"it takes one device at a time, but got {len(chosen)}.")
    if device.provider == OPENVINO_PROVIDER:
        return {"device_type": device.metadata["ov_device"]}
    return {"device_id": str(device.index)}


def _configure_cpu(options: c.OrtSessionOptions, settings: dict[str, str]) -> None:
    for name, value in settings.items():
        if name != "use_arena":
            raise ProviderError(unknown("option", name, ["use_arena"]))
        if value.lower() in ("1", "true"):
            check(lib.EnableCpuMemArena(options))
        elif value.lower() in ("0", "false"):
            check(lib.DisableCpuMemArena(options))
        else:
            raise ProviderError(f"use_arena is 0 or 1, but got {value!r}.")
    settings.clear()  # The runtime's own function for appending it would refuse them.


def _why_absent(name: str) -> str:
    key, available = _key(name), available_providers()
    if has_plugin(key):
        return "its plugin is registered, but has found no device that it can run on."
    if key not in KNOWN:
        hint = unknown("provider", key, [*KNOWN, *map(short_name, available)])
        return f"{hint.partition(' The choices')[0]} This runtime has: {listing(available)}."
    return f"this runtime has only {listing(available)}. {how_to_get(key)}"
