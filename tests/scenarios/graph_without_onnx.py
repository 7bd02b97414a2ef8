"""Builds a graph with text and tensor attributes, where the onnx package cannot be imported."""

import sys

sys.modules["onnx"] = None

import numpy as np  # noqa: E402

import ort_cffi as ort  # noqa: E402

graph = ort.Graph(domains={"ai.onnx.ml": 2})
text = graph.node("StringConcat", graph.input("x", str, [1]), np.array([["!", "?"]]))
table = {"keys_strings": ["a?"], "values_floats": [2.5], "default_float": 1.0}
codes = graph.node("LabelEncoder", text, domain="ai.onnx.ml", **table)
sevens = graph.node("ConstantOfShape", graph.node("Shape", codes), value=np.float32(7))
total = graph.node("Sum", codes, sevens, graph.node("Constant", value=np.float32(10)))
graph.output(total, np.float32)
print(ort.Session(graph)(["a"])[0].tolist())
