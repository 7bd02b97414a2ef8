"""Sparse values."""

import pytest
import scipy.sparse
from onnx import helper

import ort_cffi as ort

import models
from support import f32, run_scenario


def test_sparse_is_checked_and_summed():
    repeated = scipy.sparse.coo_array((f32(1, 2), ([0, 0], [1, 1])), shape=(2, 2))
    assert (
        ort.Value(repeated).to_python().toarray().tolist() == [[0, 3], [0, 0]] and repeated.nnz == 2
    )
    for bad in ort.Coo(f32(1), [[5], [0]], (2, 2)), ort.Csr(f32(1), [0], [0, 2, 1], (2, 2)):
        with pytest.raises(ort.InputError, match="ind"):
            ort.Value(bad)
    for shape in (2.5, 2), (2**70, 2), 4, None:
        with pytest.raises(ort.InputError, match=r"sparse shape .* whole numbers\.$"):
            ort.Value(ort.Coo(f32(1), [[0], [0]], shape))
    session = ort.Session(models.passthrough(helper.make_sparse_tensor_type_proto(1, [2, 2])))
    assert session(repeated)[0].toarray().tolist() == [[0, 3], [0, 0]]


def test_sparse_without_scipy():
    run_scenario("without_scipy")
