"""A profile's summary counts each microsecond once."""

import numpy as np
import pytest

import ort_cffi as ort

import models

PRODUCT = "(float[K,K] r) { r = MatMul(x, x) }"
BRANCHES = f"<then_branch = a () => {PRODUCT}, else_branch = b () => {PRODUCT}>"
BODIES = {
    "If": f"y = If(flag) {BRANCHES}",
    "Loop": f"""y = Loop(count, flag) <body = b (int64 i, bool go) => (bool more, float[K,K] z) {{
        more = Identity(go)  z = If(go) {BRANCHES} }}>""",
    "Scan": f"y = Scan(steps) <num_scan_inputs = 1, body = b (float s) => {PRODUCT}>",
    "Square": "y = test.Square(x)",
}


@pytest.mark.parametrize("operator", BODIES)
def test_the_nodes_inside_a_node_are_counted_once(operator):
    model = models.build(
        f"""(float[K,K] x, bool flag, int64 count, float[2] steps) => (float[] y) {{
            {BODIES[operator]}
        }}
        <domain: "test", opset_import: ["": 21]> Square (a) => (b) {{ b = MatMul(a, a) }}"""
    )
    session = ort.Session(model, profile=True)
    session(np.ones((100, 100), "f"), True, 2, [0, 0])
    profile = session.end_profiling()
    costs = {cost.operator: cost for cost in profile.summary()}
    nodes = [event for event in profile.events if event["name"].endswith("_kernel_time")]
    products = [event["dur"] for event in nodes if event["args"]["op_name"] == "MatMul"]
    assert (costs["MatMul"].calls, costs["MatMul"].seconds) == (len(products), sum(products) / 1e6)
    # The node of the main graph ends last, and all the others ran inside it.
    assert round(1e6 * sum(cost.seconds for cost in costs.values())) <= nodes[-1]["dur"]
