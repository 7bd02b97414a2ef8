"""Makes the named call before anything else has opened the runtime."""

import sys

import ort_cffi as ort

FIRST_CALLS = {
    "tensor": lambda: ort.Tensor(["a"]),
    "empty": lambda: ort.Tensor.empty([1], "f"),
    "from_address": lambda: ort.Tensor.from_address(0, [0], "f"),
    "value": lambda: ort.Value({1: 2}),
    "run_options": lambda: ort.RunOptions(tag="a"),
    "shared_weights": lambda: ort.SharedWeights({"w": ["a"]}),
    "available_providers": ort.available_providers,
    "set_log_level": lambda: ort.set_log_level("error"),
    "adapter": lambda: ort.Adapter(b"x"),
    "register_provider": lambda: ort.register_provider("x", sys.executable),
    "compile_model": lambda: ort.compile_model(b"x"),
    "inspect_model": lambda: ort.inspect_model(b"x"),
    "graph": lambda: ort.Session(ort.Graph()),
}

if __name__ == "__main__":
    try:
        FIRST_CALLS[sys.argv[1]]()
    except ort.OrtError as error:
        assert "library" not in str(error)[:30], error
