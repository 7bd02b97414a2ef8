"""ZipMap's dicts, which we make ourselves."""

import numpy as np
import pytest

import ort_cffi as ort

import models


@pytest.mark.parametrize("rows", [0, 1, 2, 100])
@pytest.mark.parametrize("width", [1, 3, 40])
def test_each_score_goes_to_its_label_and_the_keys_are_sorted(rows, width):
    labels = list(range(width, 0, -1))
    session = ort.Session(models.build(f"""(float[N,{width}] x) => (seq(map(int64, float)) y) {{
        y = ai.onnx.ml.ZipMap<classlabels_int64s = {labels}>(x) }}"""))  # fmt: skip
    scores = np.arange(rows * width, dtype="f").reshape(rows, width)
    expected = [sorted(zip(labels, row, strict=True)) for row in scores.tolist()]
    assert [list(row.items()) for row in session(scores)["y"]] == expected
