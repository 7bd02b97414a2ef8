"""What keeps native memory alive, and when it is freed."""

import ort_cffi as ort

import models
from support import in_subprocess, linux_only, resident_bytes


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
