"""Making the runtime's session from a source and a recipe."""

import os
from collections.abc import Collection, Mapping
from typing import Any, Protocol

from ort_cffi.errors import InputError, ModelError
from ort_cffi.hardware.devices import short_name
from ort_cffi.loading import options, weights
from ort_cffi.loading.diagnosis import explain
from ort_cffi.loading.loaded_model import LoadedModel
from ort_cffi.loading.options import NativeOptions
from ort_cffi.loading.providers import provider_error
from ort_cffi.loading.rewrites.subgraphs import with_mended_subgraphs
from ort_cffi.loading.rewrites.zip_maps import ZipMap, find_zip_maps, without_zip_maps
from ort_cffi.native import Handle, Pointer, encode_path, ffi, lib, runtime
from ort_cffi.native.calls import Function, whole_buffer
from ort_cffi.native.cancellable import CancellableLoad
from ort_cffi.native.log import logger
from ort_cffi.onnx_format.model_file import ModelFile
from ort_cffi.onnx_format.wire import WireError

EXTERNAL_WEIGHTS = "session.optimized_model_external_initializers_file_name"


class Builder(Protocol):
    """The seam for `ort_cffi.authoring.graph`: a graph, perhaps around a `base` model."""

    base: Any

    def create_session(
        self, base: ModelFile | None, native: NativeOptions, prepacked: Pointer
    ) -> Handle: ...


def load(
    source: ModelFile | None, recipe: Mapping[str, Any], builder: Builder | None = None
) -> LoadedModel:
    try:
        return (_load_and_save if "save_optimized" in recipe else _load)(source, recipe, builder)
    except ModelError as error:
        required = [provider for provider in recipe["providers"] if not provider.optional]
        if len(required) < len(recipe["providers"]):
            logger().info("Going on without the optional providers. %s", error)
            return load(source, {**recipe, "providers": required}, builder)
        for provider in required[:-1]:
            blamed = short_name(provider.name) in error.detail.casefold().rpartition("failed:")[2]
            if error.code == lib.ORT_EP_FAIL or blamed:
                raise provider_error(provider.name, error) from None
        if source is None or error.code is None:
            raise
        raise explain(source, error, recipe.get("external_data", ())) from None
    except (WireError, RecursionError):
        assert source is not None
        raise source.error("it is damaged.") from None


def prepare(
    source: ModelFile | None, recipe: Mapping[str, Any], lent: Collection[str] = ()
) -> tuple[ModelFile | None, NativeOptions]:
    """The model, made ready for any weights that replace its own, and the runtime's options."""
    shared = recipe["weights"].arrays if "weights" in recipe else {}
    arrays = shared | recipe.get("initializers", {})
    if source is None:
        if arrays:
            raise InputError("Give a graph its weights with Graph.initializer().")
        return None, options.build(recipe, None)
    if "weights" in recipe and "external_data" not in recipe:
        recipe["weights"].check_origin(source.original or source)
    source = weights.stand_in_for(source, arrays) if arrays else source
    source = source.without_nested_links()
    source = source.with_nested_data(recipe.get("external_data") or source.linked_files())
    native = options.build(recipe, source)
    if arrays:
        native.needs.append(weights.add_weights(native.handle.pointer, arrays, lent))
    return source, native


def open_session(
    source: ModelFile,
    native: NativeOptions,
    by_path: Function,
    from_bytes: Function,
    *extra: Pointer,
) -> Handle:
    """Call whichever of a pair of the runtime's session makers suits the source."""
    model: tuple[object, ...]
    if source.loads_by_path:
        maker, model = by_path, (encode_path(source.path or ""),)
    else:
        maker, model = from_bytes, (data := whole_buffer(source.contents), len(data))
        if source.is_ort_format:  # Config entries can make the session borrow these bytes.
            native.needs.append(data)
    made = ffi.new("OrtSession **")
    try:
        arguments = runtime().env, *model, native.handle.pointer, *extra, made
        CancellableLoad(native.handle).launch(maker, arguments)
    finally:
        # Owned even if Ctrl-C arrives as the load ends. The options keep operator libraries open.
        session = Handle(made[0], lib.ReleaseSession, native.handle)
    return session


def _load(
    source: ModelFile | None, recipe: Mapping[str, Any], builder: Builder | None
) -> LoadedModel:
    zip_maps: dict[str, ZipMap] = {}
    lent: set[str] = set()
    is_saved = "save_optimized" in recipe or recipe.get("config", {}).get("ep.context_enable")
    if source and not builder and not is_saved:
        # Both of these change the outputs, so they suit only a model that is not saved or edited.
        zip_maps = find_zip_maps(source)
        if "weights" in recipe:
            lent = recipe["weights"].arrays.keys() - recipe.get("initializers", {}).keys()
    # An optimiser may change an initializer and keep its name, and a lent weight would then take
    # the changed one's place. None may change an output.
    hidden = lent - source.output_names if source and lent else set()

    def make(source: ModelFile | None, recipe: Mapping[str, Any]) -> LoadedModel:
        source, native = prepare(source, recipe, lent)
        container = recipe["weights"].prepacked if "weights" in recipe else None
        native.needs.append(container)
        prepacked = container.pointer if container else ffi.NULL
        if builder:
            handle = builder.create_session(source, native, prepacked)
        else:
            assert source is not None
            makers = (
                lib.CreateSessionWithPrepackedWeightsContainer,
                lib.CreateSessionFromArrayWithPrepackedWeightsContainer,
            )
            handle = open_session(source, native, *makers, prepacked)
        return LoadedModel(handle, native.providers, recipe, zip_maps, hidden)

    def make_afresh(recipe: Mapping[str, Any]) -> LoadedModel:
        if source is None:
            return make(None, recipe)
        mended = with_mended_subgraphs(without_zip_maps(source, zip_maps))
        return make(mended.with_outputs(hidden), recipe)

    if "cache_dir" in recipe and builder:
        logger().warning("A graph is loaded without the cache. Save it, and load the file.")
    elif "cache_dir" in recipe and source:
        from ort_cffi.loading.cache import load_through_cache

        return load_through_cache(source, recipe, make, make_afresh)
    return make_afresh(recipe)


def _load_and_save(
    source: ModelFile | None, recipe: Mapping[str, Any], builder: Builder | None
) -> LoadedModel:
    from ort_cffi.loading.saving import writing

    target, config = recipe["save_optimized"], dict(recipe.get("config", {}))
    if source and source.external_files and not target.endswith(".ort"):
        config.setdefault(EXTERNAL_WEIGHTS, f"{os.path.basename(target)}.data")
    with writing(target, config.get(EXTERNAL_WEIGHTS), source) as path:
        return _load(source, {**recipe, "config": config, "save_optimized": path}, builder)
