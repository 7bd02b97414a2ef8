"""`ort-inspect --inputs`: a model's inputs, from a file that `np.savez` wrote."""

import zipfile

import numpy as np

import ort_cffi as ort
from ort_cffi.errors import unknown
from ort_cffi.types.dtypes import Array, DType


def read_inputs(path: str, info: ort.ModelInfo) -> dict[str, Array]:
    """The arrays, by input name. Those that were saved without names go by position."""
    declared = {value.name: value.dtype for value in info.inputs + info.overridable_initializers}
    by_position = {f"arr_{index}": value.name for index, value in enumerate(info.inputs)}
    inputs = {}
    for key, array in _read_archive(path).items():
        name = key if key in declared else by_position.get(key)
        if name is None:
            raise ort.InputError(f"Cannot feed {path!r}. {unknown('input', key, declared)}")
        if name in inputs:
            raise ort.InputError(f"{path!r} has input {name!r} both by position and by name.")
        inputs[name] = _with_dtype(array, declared[name])
    return inputs


def _read_archive(path: str) -> dict[str, Array]:
    what = repr(path)
    arrays = {}
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.namelist():
                key = member.removesuffix(".npy")
                what = f"{key!r} in {path!r}"
                with archive.open(member) as file:
                    arrays[key] = np.lib.format.read_array(file, allow_pickle=False)
    except Exception as error:  # What a damaged archive raises is not documented, and varies.
        raise ort.InputError(f"Cannot read {what}: {_cause(error)}.") from None
    if not arrays:
        raise ort.InputError(f"Cannot read {what}: it holds no arrays.")
    return arrays


def _cause(error: Exception) -> str:
    if isinstance(error, zipfile.BadZipFile):
        return "it is damaged, or is not an archive from np.savez(file, name=array)"
    if "allow_pickle" in str(error):
        return "it holds pickled objects, which are never loaded. Save text with .astype(str)"
    return str(getattr(error, "strerror", None) or error).rstrip(".")


def _with_dtype(array: Array, declared: DType | None) -> Array:
    """numpy saves types such as bfloat16 as raw bytes."""
    if declared is None or declared.type.__module__ != "ml_dtypes":
        return array
    return array.view(declared) if array.dtype == f"V{declared.itemsize}" else array
