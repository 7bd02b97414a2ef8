"""The requests that wait, and the choice of the next batch."""

import heapq
from collections import OrderedDict, deque
from collections.abc import Hashable
from math import prod
from typing import NamedTuple

from ort_cffi.serving.feeds import Rows
from ort_cffi.serving.layout import Shape
from ort_cffi.serving.merging import common_shapes
from ort_cffi.serving.requests import Request

_MOST_SHAPES_TRIED = 32


class Limits(NamedTuple):
    """What a batch may hold at most. `size` and `padding` are in elements."""

    requests: float
    rows: float
    size: float
    padding: float


class Lane:
    """Requests in their order of arrival, and again by what they can be merged with.

    Each batch starts from the oldest request, so that none starves. One thread uses it at a time.
    """

    def __init__(self) -> None:
        self._order: OrderedDict[Request, None] = OrderedDict()
        self._groups: dict[Hashable, dict[tuple[Shape, ...], deque[tuple[Request, Rows]]]] = {}

    def __len__(self) -> int:
        return len(self._order)

    def add(self, request: Request) -> None:
        self._order[request] = None
        if (rows := request.rows) is not None:
            by_shapes = self._groups.setdefault(rows.group, {})
            by_shapes.setdefault(rows.form.row_shapes, deque()).append((request, rows))

    def take_oldest(self) -> Request | None:
        """Requests whose callers have gone are dropped on the way."""
        while self._order:
            request = next(iter(self._order))
            self._remove(request)
            if not request.done:
                return request
        return None

    def take_companions(self, first: Rows, limits: Limits) -> list[Request]:
        """Requests to merge with `first`, starting with those of the nearest lengths."""
        by_shapes = self._groups.get(first.group, {})
        shapes, row_size = first.form.row_shapes, first.form.row_size
        if limits.padding:
            nearest = heapq.nsmallest(
                _MOST_SHAPES_TRIED,
                by_shapes.values(),
                key=lambda alike: abs(alike[0][1].form.row_size - row_size),
            )
        else:
            nearest = [by_shapes[shapes]] if shapes in by_shapes else []

        taken: list[Request] = []
        rows, useful = first.form.rows, first.size
        for alike in nearest:
            padded_shapes = common_shapes(shapes, alike[0][1].form.row_shapes)
            padded_row_size = sum(map(prod, padded_shapes))
            while alike and len(taken) + 1 < limits.requests:
                request, feed = alike[0]
                if not request.done:
                    new_rows, new_useful = rows + feed.form.rows, useful + feed.size
                    size = new_rows * padded_row_size
                    if (
                        new_rows > limits.rows
                        or size > limits.size
                        or size - new_useful > limits.padding
                    ):
                        break
                    taken.append(request)
                    rows, useful, shapes = new_rows, new_useful, padded_shapes
                self._remove(request)
        return taken

    def _remove(self, request: Request) -> None:
        """The request is always the oldest of its shapes."""
        del self._order[request]
        if (rows := request.rows) is not None:
            by_shapes = self._groups[rows.group]
            alike = by_shapes[rows.form.row_shapes]
            alike.popleft()
            if not alike:
                del by_shapes[rows.form.row_shapes]
                if not by_shapes:
                    del self._groups[rows.group]
