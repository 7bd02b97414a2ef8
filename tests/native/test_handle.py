"""What keeps native memory alive, and when it is freed."""

import gc

import pytest

import ort_cffi as ort

import models
from support import f32, in_subprocess, linux_only, resident_bytes


@linux_only
@in_subprocess
def test_the_poison_shows_freed_memory():
    tensor = ort.Tensor.empty([1000], "f")
    tensor.fill([1] * 1000)
    dangling = ort.Tensor.from_address(tensor.address, [1000], "f").numpy()
    assert dangling[500] == 1
    del tensor
    assert dangling[500] != 1


@linux_only
@in_subprocess
def test_small_outputs_do_not_pin_the_arena():
    model = models.build(
        "(int64[1] n) => (float y) { a = ConstantOfShape(n)  y = ReduceSum<keepdims=0>(a) }"
    )
    kept = [ort.Session(model)([1])]
    before = resident_bytes()

    def bound(session):
        binding = session.bind({"n": [2**25]}, {"y": "cpu"})
        binding.run()
        return binding, binding.outputs["y"]

    for run in (lambda s: s([2**25])), (lambda s: s.run_values([[2**25]])), bound:
        with ort.Session(model) as session:
            kept.append(run(session))
            assert resident_bytes() > before + 2**26
        assert resident_bytes() < before + 2**24


@in_subprocess
def test_collecting_any_part_first():
    """Before 3.12.7, Python crashes if it clears a memoryview that still has an export."""

    def entangle(*roots):
        # The collector clears in order of age, so the young cycle keeps the rest for last.
        cycle = list(roots)
        cycle.append(cycle)
        parts = [part for part in gc.get_objects() if type(part).__name__ == "memoryview"]
        cycle.append(
            [holder for part in parts for holder in gc.get_referrers(part) if holder is not parts]
        )

    gc.collect(), gc.freeze()
    session = ort.Session(models.identity("seq(float[])"))
    session([f32(1)])
    errors = []
    for load in ort.Session, ort.compile_model, ort.inspect_model, ort.Adapter:
        with pytest.raises(ort.ModelError) as caught:
            load(memoryview(models.relus(1)[:-9]))
        errors.append(caught.value)
    entangle(session, errors)
    del session, errors, caught
    gc.collect()
