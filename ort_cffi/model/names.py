"""The names in a model, which are bytes there and text everywhere else."""

ONNX_DOMAIN = "ai.onnx"


def text(name: bytes | str) -> str:
    """A name from a model, as text. `encoded` gives the same bytes back, UTF-8 or not.

    Protobuf gives bytes even for a field of the type `string`, if that is not UTF-8.
    """
    return name if isinstance(name, str) else name.decode(errors="surrogateescape")


def encoded(name: bytes | str) -> bytes:
    return name.encode(errors="surrogateescape") if isinstance(name, str) else name
