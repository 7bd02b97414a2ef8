"""What depends on the runtime's version or wording."""

import pytest

from ort_cffi.native.quirks import plain_cause


@pytest.mark.parametrize(
    ("detail", "plain"),
    [
        ("a.h:59 Compute Sizes differ", "Sizes differ"),
        ("/s/a.cc:2 ort::M::M(onnx::P&&, const std::v<int>&) Too new", "Too new"),
        (
            "/s/a.h:5 void ort::B::Add(long int) const axis == 1 || axis == n was false. No fit",
            "No fit",
        ),
        ("/s/a.h:5 T ort::F(T) [with T = long int] n > 0 was false. Empty", "Empty"),
        (
            "Non-zero status code returned while running Add node. Name:'n' Status Message: Bad",
            "Bad (in Add node 'n')",
        ),
        ("name \x1b[31m", "name \\x1b[31m"),
    ],
)
def test_messages_lead_with_the_cause(detail, plain):
    assert plain_cause(detail) == plain
