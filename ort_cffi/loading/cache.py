"""The load cache: optimised graphs, reused only when everything that shaped them is the same."""

import hashlib
import os
import sysconfig
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ort_cffi.errors import ModelError, OrtError
from ort_cffi.hardware.devices import plugins
from ort_cffi.loading.cache_directory import GRAPH, WEIGHTS, CacheDirectory
from ort_cffi.loading.load import EXTERNAL_WEIGHTS
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.native import runtime
from ort_cffi.native.environment import build_info
from ort_cffi.native.log import logger
from ort_cffi.onnx_format import fields
from ort_cffi.onnx_format.fingerprint import settled_stamps, stamp, status_stamp
from ort_cffi.onnx_format.model_file import ModelFile

Recipe = Mapping[str, Any]

# Every other option is part of the key.
_LEAVE_THE_GRAPH_ALONE = {"cache_dir", "profile", "name", "log_level", "verbosity", "arena"}
_ALREADY_APPLIED = {"initializers", "external_data", "data_dir", "dims", "denotations"}
_UNCACHEABLE = {
    "operators": "a saved graph could hold results of custom operators",
    "weights": "its weights are shared",
    "save_optimized": "it is being saved elsewhere",
}
# Bytes have no path that says which earlier model they supersede.
_VERSIONS_OF_BYTES = 3
# Entries hold the model as loading rewrote it, so each change to the rewriting needs a new number.
_REWRITING = 1


def load_through_cache(
    source: ModelFile,
    recipe: Recipe,
    make: Callable[[ModelFile, Recipe], LoadedModel],
    make_afresh: Callable[[Recipe], LoadedModel],
) -> LoadedModel:
    def load_entry(folder: str) -> LoadedModel:
        kept = {key: value for key, value in recipe.items() if key not in _ALREADY_APPLIED}
        return make(ModelFile(os.path.join(folder, GRAPH)), kept | {"optimization": "none"})

    reason = next((why for key, why in _UNCACHEABLE.items() if key in recipe), None)
    if source.is_ort_format:
        reason = "ORT format is already optimised"
    try:
        if reason is None:
            found = _find_or_store(source, recipe, load_entry, make_afresh)
            if isinstance(found, LoadedModel):
                return found
            reason = found
    except (OSError, ModelError) as error:
        reason = str(error)
    model = make_afresh(recipe)  # If the model is at fault, this raises.
    logger().warning("Loaded %s without the cache: %s", source.label, reason)
    return model


def _find_or_store(
    source: ModelFile,
    recipe: Recipe,
    load_entry: Callable[[str], LoadedModel],
    make_afresh: Callable[[Recipe], LoadedModel],
) -> LoadedModel | str:
    """The model from its entry, or the reason why it can have none."""
    slot = _hash(source.path or _signature(source), source.folder, _shaping(recipe), _processor())
    shelf = CacheDirectory(recipe["cache_dir"], slot, keep=1 if source.path else _VERSIONS_OF_BYTES)
    key = _hash(
        source.data, _runtime_build(), recipe.get("initializers"), recipe.get("external_data")
    )
    for entry in shelf.valid_entries(key):
        with suppress(OrtError):
            return entry.refusal or load_entry(entry.folder)

    stamps = settled_stamps(source.files(without=recipe.get("external_data", ())))
    if source.path and status_stamp(source.path) != source.stamp:
        return "it changed while it was being read"
    with shelf.draft() as draft:
        refusal = _save(recipe, draft, load_entry, make_afresh)
        folder = shelf.publish(draft, key, stamps, refusal)
    return refusal or load_entry(folder)


def _save(
    recipe: Recipe,
    folder: str,
    load_entry: Callable[[str], LoadedModel],
    make_afresh: Callable[[Recipe], LoadedModel],
) -> str | None:
    """Write the optimised graph. If it can never stand in for the model, say why."""
    config = {**recipe.get("config", {}), EXTERNAL_WEIGHTS: WEIGHTS}
    # The runtime warns that the graph suits only this processor, which the key sees to.
    saving = {"save_optimized": os.path.join(folder, GRAPH), "config": config, "log_level": "error"}
    try:
        expected = _outline(make_afresh({**recipe, **saving, "profile": False}))
    except ModelError as error:
        if "compiled nodes" not in error.detail:
            raise
        return "a provider compiles its part of the graph, which cannot be saved"
    try:
        same = _outline(load_entry(folder)) == expected
    except ModelError as error:
        if not os.path.isdir(folder):  # A racing process has finished first, and cleared up.
            raise
        return f"the runtime cannot load the graph that it saved ({error})"
    return None if same else "the saved graph does not behave like the model"


def _outline(model: LoadedModel) -> object:
    in_use = {provider for provider, nodes in model.placement.items() if nodes}
    return model.inputs, model.outputs, model.overridable_initializers, model.metadata, in_use


def _shaping(recipe: Recipe) -> list[tuple[str, object]]:
    in_the_key = _LEAVE_THE_GRAPH_ALONE | {"initializers", "external_data"}
    options = sorted((key, value) for key, value in recipe.items() if key not in in_the_key)
    return [*options, ("overrides", sorted(recipe.get("initializers", ())))]


def _signature(source: ModelFile) -> list[bytes]:
    numbers = fields.Graph.INPUTS, fields.Graph.OUTPUTS
    return [bytes(blob) for number in numbers for blob in source.graph.blobs(number)]


def _runtime_build() -> object:
    ignored = ("ORT_DISABLE_TELEMETRY", "ORT_CFFI")
    switches = {
        name: value
        for name, value in sorted(os.environ.items())
        if name.startswith("ORT_") and not name.startswith(ignored)
    }
    build = runtime().version, build_info(), _REWRITING
    return build, switches, sorted(map(stamp, plugins.values()))


def _processor() -> object:
    flags = ""
    with suppress(OSError), open("/proc/cpuinfo", encoding="ascii", errors="replace") as lines:
        flags = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return sysconfig.get_platform(), flags, np.show_config("dicts").get("SIMD Extensions")


def _hash(*parts: Any) -> str:
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, dict):
            part = [(name, _hash(value)) for name, value in sorted(part.items())]
        if isinstance(part, np.ndarray):
            part = part.tolist() if part.dtype.hasobject else part.reshape(-1).view(np.uint8).data
        is_binary = isinstance(part, bytes | bytearray | memoryview)
        digest.update(hashlib.sha256(part if is_binary else ascii(part).encode()).digest())
    return digest.hexdigest()[:32]
