"""No order of public calls may crash or read freed memory. The subprocess poisons it."""

import gc
import warnings

import numpy as np
from hypothesis import settings, strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import ort_cffi as ort

import models
from support import in_subprocess

MODEL = models.build(
    "(float[N] x) => (float[N] y, float[N] x, seq(float[]) s) { y = Add(x, w)  s = SequenceConstruct(x, y) }",
    w=np.zeros(1, "f"),
)
indices = st.integers(0, 50)
sizes = st.sampled_from([0, 3, 3, 40_000])


class Bomb:
    """Uses what it holds while the collector is finalising the cycle that they share."""

    def __init__(self, thing, use):
        self.thing, self.use, self.cycle = thing, use, self

    def __del__(self):
        self.use(self.thing)


class Lifetimes(RuleBasedStateMachine):
    """Each entry of `live` is a kind, an object, and the number that all its elements equal."""

    def __init__(self):
        super().__init__()
        self.live, self.counter, self.problems = [], 0, []
        self.open_session(True)

    def pick(self, index, *kinds):
        matches = [entry for entry in self.live if entry[0] in kinds]
        return matches[index % len(matches)] if matches else (None, None, None)

    def source(self, index, size):
        _, thing, number = self.pick(index, "tensor", "array")
        if thing is None or index % 3 == 0:
            self.counter += 1
            return np.full(size, self.counter, "f"), self.counter
        return thing, number

    def keep(self, outputs, number):
        for output, value in zip(outputs, (number + 1, number), strict=False):
            self.live.append(
                ("tensor" if isinstance(output, ort.Tensor) else "array", output, value)
            )
        if len(outputs) == 3:
            self.live.append(("sequence", outputs[2], number))

    @rule(arena=st.sampled_from([True, False, "shared"]))
    def open_session(self, arena):
        self.live.append(
            ("session", ort.Session(MODEL, arena=arena, initializers={"w": np.ones(1, "f")}), None)
        )

    @rule(index=indices, size=sizes, owned=st.booleans())
    def make_tensor(self, index, size, owned):
        source, number = self.source(index, size)
        tensor = ort.Tensor.empty(source.shape, "f") if owned else ort.Tensor(source)
        if owned:
            tensor.fill(source)
        self.live.append(("tensor", tensor, number))

    @rule(index=indices, how=st.sampled_from([ort.Tensor.numpy, np.from_dlpack, np.asarray]))
    def view(self, index, how):
        _, tensor, number = self.pick(index, "tensor")
        if tensor is not None:
            self.live.append(("array", how(tensor)[:], number))

    @rule(
        index=indices,
        size=sizes,
        method=st.sampled_from(["run", "run_values"]),
        times=st.sampled_from([1, 12]),
        only_y=st.booleans(),
    )
    def run(self, index, size, method, times, only_y):
        _, session, _ = self.pick(index, "session")
        source, number = self.source(index, size)
        if session is not None and not session.closed:
            for _ in range(times):
                outputs = getattr(session, method)([source], ["y"] if only_y else None)
            self.keep(outputs, number)

    @rule(index=indices, size=sizes, stream=st.booleans())
    def bind_or_stream(self, index, size, stream):
        _, session, _ = self.pick(index, "session")
        source, number = self.source(index, size)
        if session is not None and not session.closed:
            if stream:
                self.live.append(("stream", session.stream({"y": "x"}, {"x": source}), [number]))
            else:
                self.live.append(("binding", session.bind({"x": source}), [number]))

    @rule(index=indices, size=sizes, rebind=st.booleans())
    def step(self, index, size, rebind):
        kind, thing, state = self.pick(index, "binding", "stream")
        try:
            if kind == "stream":
                self.keep(thing.run((), ["y"]), state[0])
                state[0] += 1
            elif kind == "binding":
                if rebind:
                    source, state[0] = self.source(index, size)
                    thing.bind_input("x", source)
                thing.run()
                self.keep(list(thing.outputs.values()), state[0])
        except ort.RunError as error:
            assert "closed" in str(error)

    @rule(index=indices)
    def close(self, index):
        _, thing, _ = self.pick(index, "session", "binding", "stream")
        if thing is not None:
            thing.close()

    @precondition(lambda self: self.live)
    @rule(index=indices, into_cycle=st.booleans())
    def drop(self, index, into_cycle):
        entry = self.live.pop(index % len(self.live))
        if into_cycle:
            Bomb(entry, lambda entry, problems=self.problems: problems.extend(problems_of(*entry)))

    @rule()
    def collect(self):
        gc.collect()

    @invariant()
    def everything_is_intact(self):
        assert not self.problems + [
            problem for entry in self.live for problem in problems_of(*entry)
        ]


def problems_of(kind, thing, number):
    if kind == "session":
        intact = thing.closed or thing([1])[0] == 2
    elif kind == "sequence":
        first, second = thing.to_python() if isinstance(thing, ort.Value) else thing
        intact = (first == number).all() and (second == number + 1).all()
    else:
        intact = kind in ("binding", "stream") or (np.asarray(thing) == number).all()
    return [] if intact else [(kind, number)]


@in_subprocess(quiet=True, timeout=600)
def test_any_order_of_calls():
    gc.freeze()  # So that each collection is quick. Hypothesis then misses its own references.
    warnings.filterwarnings("ignore", ".*register_random")
    limits = settings(
        max_examples=150, stateful_step_count=40, derandomize=True, deadline=None, database=None
    )
    run_state_machine_as_test(Lifetimes, settings=limits)
