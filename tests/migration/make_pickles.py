"""How the stored pickles were made. They must never be made again with a later release.

This was run on Linux, with tools/ on the path: in version_1/ with commit 6b2b196 of ort_cffi, and in
version_2/ with commit e28d048. A pickled session holds absolute paths, so the files are named
through /proc/self/cwd, which can be any folder.
"""

import operator
import pickle
from pathlib import Path

import numpy as np
import onnx
import scipy.sparse

import ort_cffi as ort

import models

HERE = "/proc/self/cwd"
ADD = "(float[N] x) => (float[N] y) { y = Add(x, w) }"


def sessions():
    weights = np.float32([1, 2])
    model = models.build(ADD, w=weights)
    external = models.save_with_external_data(models.proto(ADD, w=weights), Path(HERE, "m.onnx"))
    yield "bytes", ort.Session(model)
    yield "path", ort.Session(external)
    yield "data_dir", ort.Session(external.read_bytes(), data_dir=HERE)
    yield "policy", ort.Session(model, policy="prefer_cpu")
    yield "device", ort.Session(model, providers=[ort.devices()[0]])
    options = {
        "providers": [ort.Provider("cuda", optional=True, device_id=0)],
        "provider_options": {"cpu.use_arena": 0},
        "threads": 3,
        "execution_mode": "parallel",
        "inter_threads": 2,
        "optimization": "basic",
        "arena": "shared",
        "memory_pattern": False,
        "deterministic": True,
        "dims": {"N": 2},
        "denotations": {"DATA_BATCH": 1},
        "external_data": {"weights.bin": weights.tobytes()},
        "save_optimized": f"{HERE}/scratch/saved.onnx",
        "cache_dir": f"{HERE}/scratch",
        "config": {"session.disable_prepacking": True},
        "profile": True,
        "name": "old",
        "log_level": "error",
        "verbosity": 1,
    }
    yield "options", ort.Session(external.read_bytes(), **options)
    zeros = models.build(ADD, w=weights * 0)
    yield "initializers", ort.Session(zeros, initializers={"w": [1, 2]})
    yield "shared", ort.Session(zeros, weights=ort.SharedWeights({"w": weights}))

    graph = ort.Graph(opset=18, domains={"test": 1})
    x = graph.input("x", np.float32, ["N"])
    halves = graph.node("LeakyRelu", np.float32([-2, -4]), alpha=0.5)
    graph.node("Identity", np.array(["text"]))
    graph.output(graph.node("Sub", x, halves, outputs="y"), np.float32, ["N"])
    yield "graph", ort.Session(graph)
    around = ort.Graph(external)
    around.node("Abs", around.input("raw", np.float32, [None]), outputs="x")
    yield "around", ort.Session(around)

    negate = ort.operator(domain="test", name="Op", inputs=["f"], outputs=["f"])(operator.neg)
    custom = "(float[N] x) => (float[N] y) { v = test.Op(w)  y = Add(x, v) }"
    yield "operators", ort.Session(models.build(custom, w=-weights), operators=[negate])


def outputs():
    floats = np.float32([1, 2])
    sparse = onnx.helper.make_sparse_tensor_type_proto(onnx.TensorProto.FLOAT, [2, 2])
    cases = {
        "tensor": (models.identity("float[N]"), floats),
        "strings": (models.identity("string[N]"), ["a", "é"]),
        "sequence": (models.identity("seq(float[N])"), [floats]),
        "optional": (models.identity("optional(seq(float[N]))"), [floats]),
        "maps": (models.zip_map(), [[1, 2, 3]]),
        "sparse": (models.passthrough(sparse), scipy.sparse.coo_array(np.diag(floats))),
    }
    for name, (model, x) in cases.items():
        session = ort.Session(model)
        yield name, (session.run([x]), session.run_values([x]))


def descriptions():
    session = ort.Session(models.zip_map(), profile=True)
    session([[1, 2, 3]])
    costs = session.end_profiling().summary()
    profile = ort.Profile("[]", None)
    return ort.inspect_model(models.zip_map()), session.placement, costs, profile, ort.devices()[0]


if __name__ == "__main__":
    Path("scratch").mkdir()
    for name, session in sessions():
        Path(f"session_{name}.pickle").write_bytes(pickle.dumps(session))
    Path("outputs.pickle").write_bytes(pickle.dumps(dict(outputs())))
    Path("descriptions.pickle").write_bytes(pickle.dumps(descriptions()))
