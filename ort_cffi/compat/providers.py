"""The official way to choose providers: one that cannot be used gives a warning, and no more."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import ort_cffi as ort
from ort_cffi.hardware.devices import CPU_PROVIDER

# It only serves operators that call remote endpoints, so listing it need change nothing.
AZURE_PROVIDER = "AzureExecutionProvider"
Options = dict[str, dict[str, str]]


def requested(providers: Any, provider_options: Any, fallback: bool) -> Options:
    """The options of each provider, in order of priority."""
    try:
        return _parse(providers, provider_options) if providers else {}
    except ValueError as error:
        if not fallback:
            raise
        warnings.warn(f"{error} Falling back to {[CPU_PROVIDER]}.", stacklevel=3)
        return {CPU_PROVIDER: {}}


def _parse(providers: Any, provider_options: Any) -> Options:
    if isinstance(providers, str) or not isinstance(providers, Sequence):
        raise ValueError("'providers' should be a sequence.")
    if provider_options is not None:
        if not isinstance(provider_options, Sequence) or len(provider_options) != len(providers):
            raise ValueError(
                "'providers' and 'provider_options' should be sequences of one length."
            )
        providers = list(zip(providers, provider_options, strict=True))
    chosen: Options = {}
    for provider in providers:
        match provider:
            case str():
                chosen.setdefault(provider, {})
            case (str() as name, Mapping() as options):
                chosen.setdefault(name, {str(key): str(value) for key, value in options.items()})
            case _:
                raise ValueError("'providers' should hold names, or (name, options) tuples.")
    return chosen


def native_providers(chosen: Options, fallback: bool) -> list[ort.Provider]:
    providers = []
    for name in (name for name in chosen if name != AZURE_PROVIDER):
        optional = name != CPU_PROVIDER and (fallback or name not in ort.available_providers())
        providers.append(ort.Provider(name, optional=optional))
        if name != CPU_PROVIDER:  # The official package ignores the CPU's options.
            providers[-1].options = chosen[name]
    return providers


def in_use(chosen: Options, session: ort.Session) -> list[str]:
    """The names to report, after warning of any that were asked for in vain."""
    usable = [*session.providers, *({AZURE_PROVIDER} & set(ort.available_providers()))]
    for name in chosen.keys() - {*usable, AZURE_PROVIDER}:
        warnings.warn(
            f"Specified provider {name!r} is not in available provider names, or failed to load. "
            f"Falling back to {list(session.providers)}. The 'ort_cffi' logger has the reason.",
            stacklevel=4,
        )
    return list(dict.fromkeys([*(name for name in chosen if name in usable), *session.providers]))
