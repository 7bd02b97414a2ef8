"""Feeds one value to a model through every entry point, so that their results can be compared."""

import asyncio
import functools

import numpy as np
import onnx
from onnx import helper

import ort_cffi as ort

from support import WARM


@functools.cache
def session_for(model):
    return ort.Session(model)


def every_way(model, source, session=None):
    """The first output for input "x", through each entry point, cold and warm."""
    session = session or session_for(model)
    for _ in range(WARM):
        yield session.run({"x": source})[0]
    yield session(source)[0]
    yield session(x=source)[0]
    yield session.run([source], timeout=60)[0]
    yield as_python(session.run_values({"x": source})[0])
    yield asyncio.run(session.run_async({"x": source}))[0]
    yield from through_a_binding(session, source)
    yield from as_a_streams_feed(model, source)
    if session.outputs[0].type == session.inputs[0].type:
        yield from as_a_streams_state(session, source)


def through_a_binding(session, source):
    name = session.outputs[0].name
    try:
        binding = session.bind({"x": source}, {name: "cpu"})
    except ort.InputError:
        if must_be_copied(source, session.inputs[0]):
            return
        raise
    for _ in range(2):
        binding.run()
        yield as_python(binding.outputs[name])
        binding.bind_input("x", source)


def as_a_streams_feed(model, source):
    stream = session_for(with_a_state(model)).stream({"next_state": "state"})
    yield stream.run({"x": source})[0]
    yield stream(source)[0]


def as_a_streams_state(session, source):
    """For a model that gives back its input."""
    stream = session.stream({session.outputs[0].name: "x"}, {"x": source})
    for _ in range(2):
        yield stream.run()[0]
    yield stream.state["x"]


@functools.cache
def with_a_state(model):
    """The same model with one more input and output, for a stream to carry."""
    proto = onnx.load_from_string(model)
    graph = proto.graph
    graph.input.append(helper.make_tensor_value_info("state", onnx.TensorProto.FLOAT, [1]))
    graph.output.append(helper.make_tensor_value_info("next_state", onnx.TensorProto.FLOAT, [1]))
    graph.node.append(helper.make_node("Neg", ["state"], ["next_state"]))
    return proto.SerializeToString()


def must_be_copied(source, declared):
    """Whether a binding is right to refuse this, because it could not see a refill."""
    if isinstance(source, ort.Tensor):
        return declared.shape == () and source.shape != ()
    if isinstance(source, np.ndarray):
        return not (source.flags.c_contiguous and source.flags.aligned and source.dtype.isnative)
    return False


def as_python(value):
    return value.to_python() if isinstance(value, ort.Value) else value
