"""A model's file or bytes, and what can be read from them without the runtime."""

import io
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from ort_cffi.errors import ModelError, listing
from ort_cffi.model.fingerprint import FileFingerprint, wait_out
from ort_cffi.model.names import ONNX_DOMAIN, text
from ort_cffi.model.outline import MAX_BYTES, Damaged, Outline, Reader, Truncated
from ort_cffi.types.paths import StrPath, absolute

if TYPE_CHECKING:
    from ort_cffi.model.proto import FunctionProto, ModelProto, TensorProto


class OnnxModel(Protocol):
    """A model of the onnx package."""

    def SerializeToString(self) -> bytes: ...


class BinaryFile(Protocol):
    def read(self) -> bytes: ...


type ModelData = StrPath | bytes | bytearray | memoryview
type ModelSource = ModelData | OnnxModel | BinaryFile
_TOO_LARGE = "it is over the format's 2 GB limit. Save it with external data."
_HEAD_SIZE = 1024


class ModelFile:
    """A model, on disk or in memory.

    Attributes:
        path: The file that it came from, if any.
        data: The bytes that it came from. They are empty if it came from a file.
        is_edited: Whether it differs from that file or those bytes.
        folder: Where its external data is looked for.
        supplied: External data that is in memory, by the name of its file.
        fingerprints: Those of its files, from before they were read.
        head: Its first bytes.
        encoded_outline: Answers a few questions without protobuf. It is empty unless this is ONNX.
    """

    def __init__(
        self,
        model: ModelSource,
        data_dir: StrPath | None = None,
        supplied: Mapping[str, bytes] | None = None,
    ) -> None:
        self.path: str | None = None
        self.data = b""
        self.folder = None if data_dir is None else absolute(data_dir)
        self.supplied = dict(supplied or {})
        for name, data in list(self.supplied.items()):
            self.supplied.setdefault(name.removeprefix("./"), data)
        self.fingerprints: dict[str, FileFingerprint] = {}
        self.label = "the model"
        self.size = 0
        self.head = b""
        self.encoded_outline = Outline(io.BytesIO(), 0)
        self.is_edited = False
        self.is_truncated = False
        if isinstance(model, bytes | bytearray | memoryview):
            self._take(bytes(model))
        elif isinstance(model, str | os.PathLike):
            self._open(os.fsdecode(model))
        else:
            self._take(self._bytes_of(model))

    def _bytes_of(self, model: object) -> bytes:
        if isinstance(model, io.TextIOBase):
            raise self.error('its file is open as text. Open it with "rb".')
        if hasattr(model, "SerializeToString"):
            read, remedy = model.SerializeToString, " Over 2 GB, save it with external data."
        elif hasattr(model, "read"):
            read, remedy = model.read, ""
        else:
            kinds = "a path, bytes, an open binary file or a ModelProto"
            raise ModelError(f"A model is {kinds}, not a {type(model).__name__}.")
        try:
            data = b"".join([read()])  # This takes any buffer, and does not copy bytes.
        except Exception as error:  # Each kind of file has its own errors, and so has protobuf.
            raise self.error(f"it cannot be read ({error!r}).{remedy}") from error
        if not data and hasattr(model, "seek"):
            raise self.error("its file is empty, or was read to its end and needs seek(0).")
        return data

    def _open(self, path: str) -> None:
        self.label = repr(path)
        try:
            with open(path, "rb") as file:
                status = os.fstat(file.fileno())
                if not stat.S_ISREG(status.st_mode) or not status.st_size:
                    self._take(file.read(MAX_BYTES + 1))  # A pipe can be read only once.
                    return
            self.path = absolute(path)
            self.folder = self.folder or os.path.dirname(self.path)
            fingerprint = self.fingerprints[self.path] = FileFingerprint.of(self.path)
            wait_out([fingerprint])
            with open(self.path, "rb") as file:
                self._read_outline(file, fingerprint.size)
        except (OSError, ValueError) as error:
            raise self.error(_why_unreadable(path, error)) from None
        self.check_unchanged()

    def _take(self, data: bytes) -> None:
        self.data = data
        self._read_outline(io.BytesIO(data), len(data))

    def _read_outline(self, file: Reader, size: int) -> None:
        if not size:
            raise self.error("it is empty.")
        if size > MAX_BYTES:
            raise self.error(_TOO_LARGE)
        self.size, self.head = size, file.read(_HEAD_SIZE)
        try:
            self.encoded_outline = Outline(file, size)
        except (Damaged, RecursionError) as error:
            self.is_truncated = isinstance(error, Truncated)

    def watch_external_files(self) -> None:
        """Have `check_unchanged` cover them too. One that is missing is reported when needed."""
        for path in self.files():
            with suppress(OSError):
                self.fingerprints.setdefault(path, FileFingerprint.of(path))
        wait_out(self.fingerprints.values())

    def check_unchanged(self) -> None:
        """Refuse what was read while another program wrote, as it may mix two models."""
        if changed := changed_files(self.fingerprints):
            raise self.error(f"{listing(changed)} changed while it was being read.") from None

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turn damage to the model, or a change to its files meanwhile, into a `ModelError`."""
        try:
            yield
        except Damaged, RecursionError:
            self.check_unchanged()
            raise self.error("it is damaged.") from None
        except ModelError:
            self.check_unchanged()
            raise
        self.check_unchanged()

    def contents(self) -> bytes:
        """The whole model. What is read from disk is not kept."""
        if self.data and not self.is_edited:
            return self.data
        outline = self.encoded_outline
        with self._origin() as file:
            if self.is_edited:
                return outline.restore(file, outline.data, "model")
            return file.read(self.size)

    def whole_tensor(self, tensor: TensorProto) -> TensorProto:
        """One of the outline's tensors, with the data that the outline lacks."""
        with self._origin() as file:
            data = self.encoded_outline.restore(file, tensor.SerializeToString(), "tensor")
        return tensor.FromString(data)

    @contextmanager
    def _origin(self) -> Iterator[Reader]:
        try:
            with io.BytesIO(self.data) if self.data else open(self.path or "", "rb") as file:
                yield file
        except OverflowError:
            raise self.error(_TOO_LARGE) from None
        except OSError as error:
            raise self.error(_why_unreadable(self.path or "", error)) from None
        self.check_unchanged()

    @property
    def loads_by_path(self) -> bool:
        """Whether the runtime can read the file itself, and find its external data."""
        return not (self.data or self.is_edited) and self.folder == os.path.dirname(self.path or "")

    @property
    def is_ort_format(self) -> bool:
        # An ONNX model has its producer's name in the place of this mark.
        return self.head[4:8] == b"ORTM" and not self.encoded_outline.has_graph()

    @cached_property
    def outline(self) -> ModelProto:
        """The model without the data of its large tensors. It is shared, so do not change it."""
        return self.copy_outline()

    def copy_outline(self) -> ModelProto:
        """An outline to edit, and then to give to `with_outline`."""
        from google.protobuf.message import DecodeError

        from ort_cffi.model.proto import ModelProto

        try:
            return ModelProto.FromString(self.encoded_outline.data)
        except DecodeError, UnicodeDecodeError:
            raise self.error("it is damaged, or its subgraphs are nested too deeply.") from None

    def with_outline(self, model: ModelProto) -> ModelFile:
        """This model as its edited outline has it. No weights are read until `contents`."""
        edited = copy(self)
        for cached in "outline", "opsets", "output_names", "external_files":
            vars(edited).pop(cached, None)
        edited.encoded_outline = self.encoded_outline.edited(model.SerializeToString())
        edited.is_edited = True
        return edited

    @cached_property
    def opsets(self) -> dict[str, int]:
        return opsets_of(self.outline)

    @cached_property
    def output_names(self) -> set[str]:
        return {text(output.name) for output in self.outline.graph.output}

    @cached_property
    def external_files(self) -> list[str]:
        """The names, as the model spells them, of the files that hold its external data."""
        if not self.encoded_outline.may_have_external_data():
            return []
        from ort_cffi.model.tensor_data import external_tensors, location_of

        names = sorted({location_of(tensor) or "" for tensor in external_tensors(self.outline)})
        if bad := [name for name in names if "\0" in name]:
            raise self.error(f"the name of its external data {listing(bad)} holds a NUL character.")
        return names

    def files(self) -> list[str]:
        """Every file that loading reads."""
        paths = [self.path] if self.path else []
        for name in self.external_files:
            if self.folder and name not in self.supplied:
                paths.append(os.path.join(self.folder, name))
        return paths

    def rewritten(self, data: bytes) -> ModelFile:
        """Another form of this model, with the same origin."""
        twin = ModelFile(data, self.folder, self.supplied)
        twin.path, twin.label, twin.fingerprints = self.path, self.label, self.fingerprints
        return twin

    def error(self, cause: str, found: ModelError | None = None) -> ModelError:
        code, detail = (found.code, found.detail) if found else (None, None)
        return ModelError(f"Cannot load {self.label}: {cause}", code, detail)


def opsets_of(owner: ModelProto | FunctionProto) -> dict[str, int]:
    """The version of each domain that a model or a function imports."""
    return {text(opset.domain) or ONNX_DOMAIN: opset.version for opset in owner.opset_import}


def changed_files(fingerprints: Mapping[str, FileFingerprint]) -> list[str]:
    changed = []
    for path, fingerprint in fingerprints.items():
        with suppress(OSError):
            if FileFingerprint.of(path) == fingerprint:
                continue
        changed.append(path)
    return changed


def _why_unreadable(path: str, error: Exception) -> str:
    if os.path.isdir(path):
        from glob import escape, glob

        inside = [name for deep in ("*", "*/*") for name in glob(f"{escape(path)}/{deep}.onnx")]
        hint = f" Did you mean {min(inside, key=len)!r}?" if inside else ""
        return f"it is a folder, not a model file.{hint}"
    if isinstance(error, FileNotFoundError):
        return "there is no such file."
    return f"{getattr(error, 'strerror', error)}."
