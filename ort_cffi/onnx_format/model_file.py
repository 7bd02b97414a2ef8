"""A model's file or bytes, and what can be read from them without the runtime."""

import mmap
import os
import stat
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any, BinaryIO, TypeAlias

from ort_cffi.errors import ModelError
from ort_cffi.onnx_format import fields
from ort_cffi.onnx_format.external_data import inlined, locations, may_be_external
from ort_cffi.onnx_format.fingerprint import status_stamp
from ort_cffi.onnx_format.wire import Message, WireError, field, repeated
from ort_cffi.types.paths import StrPath, absolute

ModelData: TypeAlias = StrPath | bytes | bytearray | memoryview
ONNX_DOMAIN = "ai.onnx"
MAX_BYTES = 2**31 - 1


class ModelFile:
    """A model at `path`, or else in `data`. Its external data is looked for in `folder`."""

    def __init__(self, model: ModelData, data_dir: StrPath | None = None) -> None:
        self.path: str | None = None
        self.data = b""
        self.folder = None if data_dir is None else absolute(data_dir)
        self.label = "the model"
        self.original: ModelFile | None = None  # If this is a rewritten form of it.
        self.stamp = ""  # Of the file, as it was opened.
        if isinstance(model, bytes | bytearray | memoryview):
            self.data = bytes(model)
        elif isinstance(model, str | os.PathLike):
            self._open(os.fsdecode(model))
        else:
            hint = "; call its SerializeToString()" if hasattr(model, "SerializeToString") else ""
            raise ModelError(f"A model is a path or bytes, not a {type(model).__name__}{hint}.")
        if not self.contents:
            raise self.error("it is empty.")
        if len(self.contents) > MAX_BYTES:
            raise self.error("it is over the format's 2 GB limit. Save it with external data.")

    def _open(self, path: str) -> None:
        self.label = repr(path)
        try:
            with open(path, "rb") as file:
                status = os.fstat(file.fileno())
                if not stat.S_ISREG(status.st_mode) or not status.st_size:
                    self.data = file.read(MAX_BYTES + 1)  # A pipe can be read only once.
                    return
                self.stamp = status_stamp(file.fileno())
                self.contents = _map(file)
        except (OSError, ValueError) as error:
            raise self.error(_why_unreadable(path, error)) from None
        self.path = absolute(path)
        self.folder = self.folder or os.path.dirname(self.path)

    @cached_property
    def contents(self) -> memoryview:
        return memoryview(self.data)

    @property
    def loads_by_path(self) -> bool:
        return self.path is not None and self.folder == os.path.dirname(self.path)

    @property
    def is_ort_format(self) -> bool:
        return bytes(self.contents[4:8]) == b"ORTM"

    @cached_property
    def proto(self) -> Message:
        """The `ModelProto`; empty if this is not one."""
        try:
            return Message(b"" if self.is_ort_format else self.contents)
        except WireError:
            return Message()

    @cached_property
    def graph(self) -> Message:
        return self.proto.message(fields.Model.GRAPH)

    @cached_property
    def opsets(self) -> dict[str, int]:
        return {
            opset.text(fields.Opset.DOMAIN) or ONNX_DOMAIN: opset.integer(fields.Opset.VERSION)
            for opset in self.proto.messages(fields.Model.OPSETS)
        }

    @cached_property
    def initializers(self) -> dict[str, Message]:
        tensors = self.graph.messages(fields.Graph.INITIALIZERS)
        return {tensor.text(fields.Tensor.NAME): tensor for tensor in tensors}

    @cached_property
    def external_files(self) -> list[str]:
        """The names, as the model spells them, of the files that hold its external data."""
        return sorted(set(locations(self.proto, fields.Model)))

    def files(self, without: Collection[str] = ()) -> list[str]:
        """Every file that loading reads, when the external data named in `without` is in memory."""
        names = [name for name in self.external_files if name not in without] if self.folder else []
        external = [os.path.join(self.folder or "", name) for name in names]
        return [self.path, *external] if self.path else external

    @cached_property
    def output_names(self) -> set[str]:
        outputs = self.graph.messages(fields.Graph.OUTPUTS)
        return {output.text(fields.ValueInfo.NAME) for output in outputs}

    def map_external(self, name: str) -> memoryview:
        """An external file, which must lie beside the model or beside the file that it links to."""
        if self.folder is None:
            raise ValueError(f"{name!r} is external, so name its folder with data_dir=")
        path = os.path.realpath(os.path.join(self.folder, name))
        homes = [
            self.folder,
            *([os.path.dirname(os.path.realpath(self.path))] if self.path else []),
        ]
        if not any(path.startswith(os.path.join(os.path.realpath(home), "")) for home in homes):
            raise ValueError(f"{name!r} lies outside the model's folder")
        with open(path, "rb") as file:
            return _map(file)

    def linked_files(self) -> dict[str, memoryview]:
        """The runtime follows a snapshot's links only for a model that it loads by path."""
        original = self.original
        if not (original and original.path and os.path.islink(original.path)):
            return {}
        try:
            return {name: original.map_external(name) for name in original.external_files}
        except (OSError, ValueError) as error:
            raise self.error(f"its external data cannot be read: {error}") from None

    def without_nested_links(self) -> "ModelFile":
        """The runtime follows a snapshot's links only for the main graph's initializers."""
        if not (self.path and os.path.islink(self.path)):
            return self
        nested = self.graph.blobs(fields.Graph.NODES) + self.proto.blobs(fields.Model.FUNCTIONS)
        return self._rewritten(bytes(self.contents)) if any(map(may_be_external, nested)) else self

    def with_nested_data(self, files: Mapping[str, Any]) -> "ModelFile":
        """The runtime looks in `files` for the main graph's initializers alone. Inline the rest."""
        if not files:
            return self
        outer = Message(self.proto.without(fields.Model.GRAPH))
        graph = Message(self.graph.without(fields.Graph.INITIALIZERS))
        new_outer = inlined(outer, fields.Model, files)
        new_graph = inlined(graph, fields.Graph, files)
        if new_outer is outer.data and new_graph is graph.data:
            return self
        number = fields.Graph.INITIALIZERS
        initializers = repeated(number, self.graph.blobs(number))
        whole_graph = field(fields.Model.GRAPH, new_graph, initializers)
        return self._rewritten(b"".join([new_outer, whole_graph]))

    def with_outputs(self, names: Collection[str]) -> "ModelFile":
        if not names:
            return self
        # Protobuf merges a message that is appended to another.
        outputs = [
            field(fields.Graph.OUTPUTS, field(fields.ValueInfo.NAME, name)) for name in names
        ]
        return self._rewritten(b"".join([self.contents, field(fields.Model.GRAPH, *outputs)]))

    def edited(
        self, edits: Mapping[int, Callable[[Message], bytes | memoryview]], more: bytes = b""
    ) -> "ModelFile":
        """With the messages in some of the graph's fields edited, and `more` after it."""
        replaced = [
            field(number, edit(old))
            for number, edit in edits.items()
            for old in self.graph.messages(number)
        ]
        graph = field(fields.Model.GRAPH, self.graph.without(*edits), *replaced)
        return self._rewritten(b"".join([self.proto.without(fields.Model.GRAPH), graph, more]))

    def with_functions(self, functions: list[bytes | memoryview]) -> "ModelFile":
        number = fields.Model.FUNCTIONS
        return self._rewritten(self.proto.without(number) + repeated(number, functions))

    def _rewritten(self, data: bytes) -> "ModelFile":
        source = ModelFile(data, self.folder)
        source.label, source.original = self.label, self.original or self
        return source

    def error(self, cause: str, found: ModelError | None = None) -> ModelError:
        code, detail = (found.code, found.detail) if found else (None, None)
        return ModelError(f"Cannot load {self.label}: {cause}", code, detail)


def _map(file: BinaryIO) -> memoryview:
    return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _why_unreadable(path: str, error: Exception) -> str:
    if os.path.isdir(path):
        from glob import escape, glob

        inside = [name for deep in ("*", "*/*") for name in glob(f"{escape(path)}/{deep}.onnx")]
        hint = f" Did you mean {min(inside, key=len)!r}?" if inside else ""
        return f"it is a folder, not a model file.{hint}"
    if isinstance(error, FileNotFoundError):
        return "there is no such file."
    return f"{getattr(error, 'strerror', error)}."
