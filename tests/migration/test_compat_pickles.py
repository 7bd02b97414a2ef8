"""A session of `compat`, and its outputs, as commit e28d048 pickled them.

The file was made by running this module with that commit. It must never be made again.
"""

import pickle
from pathlib import Path

import numpy as np

from ort_cffi import compat

import models

STORED = Path(__file__).parent / "version_2" / "compat.pickle"


def make():
    model = models.build(
        """(float[N] x, string[N] s) => (float[N] y, int64[N] code) { y = Add(x, w)
            code = ai.onnx.ml.LabelEncoder<keys_strings=["nan"], values_int64s=[9]>(s) }""",
        w=np.float32([0, 0]),
    )
    options = compat.SessionOptions()
    options.intra_op_num_threads = 2
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.add_free_dimension_override_by_name("N", 2)
    options.add_initializer("w", compat.OrtValue.ortvalue_from_numpy(np.float32([1, 2])))
    session = compat.InferenceSession(model, options)
    values = session.run_with_ort_values(None, {"x": [10, 20], "s": ["a", np.nan]})
    STORED.write_bytes(pickle.dumps((session, values)))


def test_a_session_and_its_values():
    session, values = pickle.loads(STORED.read_bytes())
    expected = [[11, 22], [-1, 9]]
    assert [value.numpy().tolist() for value in values] == expected
    assert values[1].data_type() == "tensor(int64)"
    for each in session, pickle.loads(pickle.dumps(session)):
        for _ in range(2):
            outputs = each.run(None, {"x": [10, 20], "s": ["a", np.nan]})
            assert [output.tolist() for output in outputs] == expected
            assert each.get_inputs()[0].shape == [2]
            each.set_providers(["CPUExecutionProvider"])  # This reads the stored options again.
    options, binding = session.get_session_options(), session.io_binding()
    assert options.get_session_config_entry("session.disable_prepacking") == "1"
    binding.bind_ortvalue_input("x", values[0])
    binding.bind_cpu_input("s", ["a", "b"])
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].numpy().tolist() == [12, 24]


if __name__ == "__main__":
    make()
