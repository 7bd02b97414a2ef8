"""What to do about a feed that does not fit."""

from collections.abc import Collection

from ort_cffi.errors import listing, unknown
from ort_cffi.types.dtypes import Shape
from ort_cffi.types.value_types import TensorType

PREPARE_FEED = "An ort_cffi.Session takes such data with session.run(session.prepare(data))."
PREPARE_RECORDS = "For records or a tokenizer's output, use session.run(session.prepare(data))."

_MOST_CHANNELS = 4


def no_such_input(name: object, inputs: Collection[str], fed: Collection[str]) -> str:
    """The closest name is sought among those that are not fed already."""
    unfed = [each for each in inputs if each not in fed]
    if not unfed:
        return f"There is no input {name!r}, so leave it out. The model takes {listing(inputs)}."
    with_closest = unknown("input", name, unfed).removesuffix(f"{listing(unfed)}.")
    return f"{with_closest}{listing(inputs)}."


def for_shape(declared: TensorType, shape: Shape) -> str:
    """How a sentence about a wrong shape goes on, if there is a likely remedy."""
    wanted = declared.shape or ()
    lacks_batch = len(shape) == len(wanted) - 1
    batch = (1, *shape) if lacks_batch else shape
    if declared.admits(batch):
        return "; add a first axis with x[None]"
    if len(batch) != len(wanted) or len(batch) < 2:
        return ""
    any_batch = TensorType(None, (None, *wanted[1:]))
    steps = []
    if not any_batch.admits(batch):
        order = _channel_order(any_batch, batch)
        if order is None:
            return ""
        place = "first" if order[1] == len(batch) - 1 else "last"
        x = "x[None]" if lacks_batch else "x"
        steps.append(f"; the model wants the channels {place}, so give {x}.transpose{order}")
    if wanted[0] not in (None, batch[0]):
        steps.append(
            f"; the model's batch size is fixed, so run {wanted[0]} at a time, "
            "or let a Batcher split the batch"
        )
    return "".join(steps)


def _channel_order(declared: TensorType, shape: Shape) -> tuple[int, ...] | None:
    """The order of axes that moves a batch of images' channels to where the model has them."""
    last = len(shape) - 1
    if last < 3:
        return None
    to_first, to_last = (0, last, *range(1, last)), (0, *range(2, last + 1), 1)
    for order, channels in (to_first, shape[last]), (to_last, shape[1]):
        if channels <= _MOST_CHANNELS and declared.admits(tuple(shape[axis] for axis in order)):
            return order
    return None
