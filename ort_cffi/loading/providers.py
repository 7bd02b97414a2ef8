"""Execution providers: what the user asks for, and the one way to append each."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from ort_cffi.errors import OrtError, ProviderError, listing, unknown
from ort_cffi.hardware.devices import (
    CPU_PROVIDER,
    Device,
    DeviceType,
    device_pointer,
    devices,
    devices_of,
    short_name,
)
from ort_cffi.hardware.nvidia import missing_library_hint, preload_nvidia_wheels
from ort_cffi.native import (
    c,
    check,
    create,
    decode,
    encode,
    fetch_array,
    ffi,
    lib,
    runtime,
    text_array,
)
from ort_cffi.native.log import logger
from ort_cffi.types.arguments import as_dict, as_flag, as_list, as_text, refusal
from ort_cffi.types.metadata import FrozenDict

OptionValue: TypeAlias = str | int | float | bool | os.PathLike[str]


class _Known(NamedTuple):
    name: str
    package: str | None = None  # The wheel that has it.
    # For a provider with its own functions: the word in Create...ProviderOptions, and the
    # suffix of SessionOptionsAppendExecutionProvider_...
    functions: tuple[str, str] | None = None
    needs_cuda: bool = False


KNOWN = {
    short_name(known.name): known
    for known in (
        _Known("NvTensorRTRTXExecutionProvider", needs_cuda=True),
        _Known("TensorrtExecutionProvider", "onnxruntime-gpu", ("TensorRT", "TensorRT_V2"), True),
        _Known("CUDAExecutionProvider", "onnxruntime-gpu", ("CUDA", "CUDA_V2"), True),
        _Known("MIGraphXExecutionProvider", "onnxruntime-migraphx"),
        _Known("ROCMExecutionProvider", "onnxruntime-rocm", ("ROCM", "ROCM")),
        _Known("OpenVINOExecutionProvider", "onnxruntime-openvino"),
        _Known("DnnlExecutionProvider", None, ("Dnnl", "Dnnl")),
        _Known("CANNExecutionProvider", "onnxruntime-cann", ("CANN", "CANN")),
        _Known("QNNExecutionProvider", "onnxruntime-qnn"),
        _Known("DmlExecutionProvider", "onnxruntime-directml"),
        _Known("WebGpuExecutionProvider", "onnxruntime-ep-webgpu, with register_provider(),"),
        *(
            _Known(f"{name}ExecutionProvider")
            for name in ("VitisAI", "CoreML", "SNPE", "Xnnpack", "Azure", "CPU")
        ),
    )
}
_ALIASES = {"onednn": "dnnl", "directml": "dml"}


class Provider:
    """An execution provider, or one of its devices, with options.

    Args:
        name: A provider's name in any spelling, such as "cuda", or a `Device`.
        optional: Whether a session goes on without this provider if it cannot be used.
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
        self.options = as_dict("a provider's options", options, as_setting)

    def __getstate__(self) -> dict[str, object]:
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


ProviderChoice: TypeAlias = str | Device | Provider | tuple[str | Device, Mapping[str, OptionValue]]


def available_providers() -> list[str]:
    """List the providers built into the runtime, and those of registered plugins.

    Returns:
        Their full names, with the CPU's last. One that is listed may still lack its hardware.

    Examples:
        >>> ort.available_providers()[-1]
        'CPUExecutionProvider'
    """
    names = dict.fromkeys([device.provider for device in devices()] + _built_in())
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


def option_text(value: OptionValue) -> str:
    return as_setting("An option", value)


def gather(choices: object, prefixed: object = None) -> tuple[Provider, ...]:
    """One `Provider` for each that is named, with its options from both places. The CPU is in."""
    if isinstance(choices, str | Device | Provider):
        choices = [choices]
    settings = {} if prefixed is None else as_dict("provider_options=", prefixed, as_setting)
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
            provider_in_use.options.setdefault(option, value)
    return tuple(gathered.values())


def append_all(options: c.OrtSessionOptions, providers: Sequence[Provider]) -> tuple[str, ...]:
    """Append in order of priority, and give the full names of those that were appended."""
    names = []
    for provider in providers:
        try:
            names.append(_append(options, provider, last=provider is providers[-1]))
        except OrtError as error:
            problem = provider_error(provider.name, error)
            if not provider.optional:
                raise problem from None
            logger().info("Going on without an optional provider. %s", problem)
    return tuple(names)


def provider_error(name: str, error: OrtError) -> ProviderError:
    cause = missing_library_hint(error.detail) or error
    return ProviderError(f"Cannot use provider {name!r}: {cause}", error.code, error.detail)


def _as_provider(choice: object) -> Provider:
    if isinstance(choice, Provider):
        return choice
    if isinstance(choice, tuple | list) and len(choice) == 2 and isinstance(choice[1], Mapping):
        provider = Provider(choice[0])
        provider.options = as_dict("a provider's options", choice[1], as_setting)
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
    key, settings = _key(provider.name), dict(provider.options)
    if key == "cpu":
        _configure_cpu(options, settings)
        if last:  # Where the runtime puts it anyway.
            return CPU_PROVIDER
    built_in = {short_name(name): name for name in _built_in() if name != CPU_PROVIDER}
    known = KNOWN.get(key, _Known(provider.name))
    if known.needs_cuda:
        preload_nvidia_wheels()
    pairs = text_array(settings), text_array(settings.values()), len(settings)

    if chosen := provider.devices or ([] if key in built_in else devices_of(key)[:1]):
        pointers = list(map(device_pointer, chosen))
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
    available = available_providers()
    if _key(name) not in KNOWN:
        hint = unknown("provider", short_name(name), [*KNOWN, *map(short_name, available)])
        return f"{hint.partition(' The choices')[0]} This runtime has: {listing(available)}."
    package = KNOWN[_key(name)].package
    remedy = f"{package} provides it" if package else "it needs a build of the runtime that has it"
    return f"this runtime has only {listing(available)}; {remedy}."
