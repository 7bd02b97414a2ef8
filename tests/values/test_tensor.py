"""`Tensor`: its memory and its methods."""

import gc
import weakref

import numpy as np
import pytest

import ort_cffi as ort

import models
from support import f32, in_subprocess


@pytest.mark.parametrize("dtype", ["flaot32", "f4,,(", "(2,f4"])
def test_what_is_not_a_dtype_is_refused(dtype):
    with pytest.raises(ort.InputError, match="is not a dtype"):
        ort.Tensor([1], dtype)


def test_tensor_borrows():
    source = f32(1, 2)
    view = ort.Tensor(source).numpy()
    view[0] = 5
    assert source[0] == 5
    source.flags.writeable = False
    assert not ort.Tensor(source).numpy().flags.writeable


@in_subprocess
def test_views_keep_a_tensor_alive():
    borrowed = ort.Tensor(np.full(99_999, 3.0)).numpy()[5:]
    owned = ort.Tensor.empty((2, 50_000), np.int32).numpy()
    owned[...] = 4
    exported = np.from_dlpack(ort.Tensor([5] * 9999))
    gc.collect()
    assert (borrowed == 3).all() and (owned == 4).all() and (exported == 5).all()


def test_tensor_details():
    tensor = ort.Tensor.empty((2, 3), "int4")
    tensor.fill([[1, -8, 7], [0, -1, 2]])
    assert (tensor.nbytes, repr(tensor)) == (3, "<Tensor int4 [2, 3] on cpu>")
    assert (
        tensor.numpy().tolist() == [[1, -8, 7], [0, -1, 2]] and not tensor.numpy().flags.writeable
    )
    assert tensor.to("cpu") is tensor and tensor.device.type == "cpu"
    assert ort.Tensor.empty(2, str).numpy().tolist() == ["", ""]
    for shape in (-1,), (1.5,), (2**40, 2**40), (2**50,):
        with pytest.raises(ort.OrtError):
            ort.Tensor.empty(shape, np.float32)
    with pytest.raises(ort.InputError, match="no tensors of complex"):
        ort.Tensor(np.ones(1, complex))


def test_softmax():
    scores = f32([1000, 1001, -np.inf], [0, 0, 0])
    low = 1 / (1 + np.e)
    result = ort.Tensor(scores).softmax(axis=1)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result.numpy(), [[low, 1 - low, 0], [1 / 3] * 3], rtol=1e-6)
    assert ort.Tensor(scores).softmax(0).numpy().tolist() == [[1, 1, 0], [0, 0, 1]]
    assert ort.Tensor(np.zeros((2, 0), np.float16)).softmax().shape == (2, 0)
    for tensor, axis in (ort.Tensor([1]), 0), (ort.Tensor(scores), 2):
        with pytest.raises(ort.InputError):
            tensor.softmax(axis)


def test_an_owner_that_keeps_its_own_tensor_is_freed():
    class Buffer:
        def __init__(self):
            self.memory = np.arange(16, dtype="f")
            self.tensor = ort.Tensor.from_address(self.memory.ctypes.data, (1, 16), "f", owner=self)
            self.binding = ort.Session(models.relus(1)).bind({"x0": self.tensor})
            self.binding.run()

    buffer = Buffer()
    gone, view = weakref.ref(buffer), buffer.tensor.numpy()
    del buffer
    gc.collect()
    assert gone() is not None and view.sum() == 120
    del view
    gc.collect()
    assert gone() is None
