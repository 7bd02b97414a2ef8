"""The official way to choose providers: one that cannot be used gives a warning, and no more."""

import warnings
from collections.abc import Mapping, Sequence

import ort_cffi as ort
from ort_cffi.hardware.devices import CPU_PROVIDER
from ort_cffi.loading.providers import as_settings, ignored_options

# It only serves operators that call remote endpoints, so listing it need change nothing.
AZURE_PROVIDER = "AzureExecutionProvider"

_BOOLS = {"True": True, "False": False}

# The options of each provider, in order of priority.
type Options = dict[str, dict[str, str]]


def requested(providers: object, provider_options: object, fallback: bool) -> Options:
    """What a session's arguments ask for. With `fallback`, malformed ones mean the CPU."""
    try:
        return _parse(providers, provider_options) if providers else {}
    except ValueError as error:
        if not fallback:
            raise
        warnings.warn(f"{error} Falling back to {[CPU_PROVIDER]}.", stacklevel=3)
        return {CPU_PROVIDER: {}}


def _parse(providers: object, provider_options: object) -> Options:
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
    """The providers to load with. One that this build lacks is passed over, fallback or not."""
    providers = []
    for name, options in chosen.items():
        if name == CPU_PROVIDER:  # The official package ignores the CPU's options.
            providers.append(ort.Provider(name))
        elif name != AZURE_PROVIDER:
            provider = ort.Provider(
                name, optional=fallback or name not in ort.available_providers()
            )
            # As keywords, the options could clash with `optional`.
            values = {key: _BOOLS.get(text, text) for key, text in options.items()}
            provider.options = as_settings(name, values)
            # Programs that set these run on the official package, so here they only warn.
            for key, reason in ignored_options(provider).items():
                warnings.warn(f"Ignoring an option of {name}: {reason}", stacklevel=5)
                del provider.options[key]
            providers.append(provider)
    return providers


def in_use(chosen: Options, session: ort.Session) -> list[str]:
    """The names to report, after warning of any that were asked for in vain."""
    usable = set(session.providers)
    if AZURE_PROVIDER in ort.available_providers():
        usable.add(AZURE_PROVIDER)
    for name in chosen.keys() - {*usable, AZURE_PROVIDER}:
        warnings.warn(
            f"Specified provider {name!r} is not in available provider names, or failed to load. "
            f"Falling back to {list(session.providers)}. The 'ort_cffi' logger has the reason.",
            stacklevel=4,
        )
    granted = [name for name in chosen if name in usable]
    return granted + [name for name in session.providers if name not in granted]
