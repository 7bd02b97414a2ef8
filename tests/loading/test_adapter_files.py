"""LoRA adapters, from a file or from bytes."""

import numpy as np
import pytest

import ort_cffi as ort

import models
from support import WARM


def test_adapters_are_chosen_for_each_run(tmp_path, official):
    for scale in 1, 2:
        models.save_adapter(
            tmp_path / f"{scale}.onnx_adapter",
            a=np.full((4, 1), scale, "f"),
            b=np.ones((1, 4), "f"),
        )
    one = ort.RunOptions(adapters=[ort.Adapter(tmp_path / "1.onnx_adapter")])
    two = ort.RunOptions(adapters=[ort.Adapter((tmp_path / "2.onnx_adapter").read_bytes())])
    (tmp_path / "1.onnx_adapter").write_bytes(b"damaged")
    session, feed = ort.Session(models.low_rank_adaptable()), {"x": np.ones((1, 4), "f")}
    for _ in range(WARM):
        assert [session.run(feed, options=options)[0][0, 0] for options in (None, one, two)] == [
            1,
            5,
            9,
        ]
    with pytest.raises(ort.InputError, match="do not apply to a binding"):
        session.bind(feed).run(options=two)
    for bad in tmp_path / "1.onnx_adapter", tmp_path / "absent", b"":
        with pytest.raises(ort.ModelError, match="adapter"):
            ort.Adapter(bad)
