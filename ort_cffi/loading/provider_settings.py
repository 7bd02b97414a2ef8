"""What particular providers do with their options, which the runtime does not check for us.

A `key` is a provider's short name, such as "cuda", and `settings` are its options as text.
"""

import re
from collections.abc import Mapping

# The others take 1 and 0, and some would read "true" as false.
_TAKE_BOOLS_AS_WORDS = {"openvino", "dml"}
_TAKE_STREAMS = {"cuda", "tensorrt", "rocm"}
_OFF = ("0", "false")
_CUDA_DISCARDS = re.compile(r"gpu_external_\w+|tunable_op_\w+")
# A kind of device or a way to combine several, or else an adapter's number on Windows.
_OPENVINO_DEVICE = re.compile(r"(CPU|GPU|NPU)(\.\d+)?|(AUTO|HETERO|MULTI)(:.+)?|[0-9a-f]{8,}")
# The option with which each provider replays a recording of an earlier run.
_CAPTURE_SWITCHES = {
    "cuda": "enable_cuda_graph",
    "tensorrt": "trt_cuda_graph_enable",
    "webgpu": "enableGraphCapture",
    "dml": "enable_graph_capture",
}
# These read the same option from the session's config, under a prefix.
_CONFIG_PREFIXES = {"webgpu": "ep.webgpuexecutionprovider.", "dml": "ep.dml."}


def bool_text(key: str, value: bool) -> str:
    return str(value).lower() if key in _TAKE_BOOLS_AS_WORDS else str(int(value))


def has_stream(key: str, settings: Mapping[str, str]) -> bool:
    return key in _TAKE_STREAMS and _is_on(settings.get("user_compute_stream", "0"))


def completed(key: str, settings: Mapping[str, str]) -> dict[str, str]:
    """The settings, with any that one of them does nothing without."""
    if has_stream(key, settings):
        return {**settings, "has_user_compute_stream": "1"}
    return dict(settings)


def ignored(key: str, settings: Mapping[str, str]) -> dict[str, str]:
    """The options that the provider would accept and then not act on, each with the reason."""
    reasons = {}
    for name, value in settings.items():
        if key == "cuda" and _is_discarded_by_cuda(name, value):
            reasons[name] = f"{name}={value} would have no effect: the C API discards it."
        is_openvino_device = (key, name) == ("openvino", "device_type")
        if is_openvino_device and not _OPENVINO_DEVICE.fullmatch(value.replace(" ", "")):
            reasons[name] = f"{name} is like 'CPU', 'GPU.1' or 'AUTO:GPU,CPU', but got {value!r}."
    return reasons


def captures_graphs(key: str, settings: Mapping[str, str], config: Mapping[str, str]) -> bool:
    """Whether either place switches capture on. The provider's own option has the last word."""
    if key not in _CAPTURE_SWITCHES:
        return False
    switch = _CAPTURE_SWITCHES[key]
    configured = config.get(_CONFIG_PREFIXES[key] + switch, "0") if key in _CONFIG_PREFIXES else "0"
    return _is_on(settings.get(switch, configured))


def _is_discarded_by_cuda(name: str, value: str) -> bool:
    """Programs pass the defaults back from `get_provider_options()`, and those do no harm."""
    if name == "enable_cudnn":
        return not _is_on(value)
    return bool(_CUDA_DISCARDS.fullmatch(name)) and _is_on(value)


def _is_on(value: str) -> bool:
    return value.lower() not in _OFF
