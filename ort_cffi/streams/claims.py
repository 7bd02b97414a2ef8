"""Copy on write, for caches that steps extend in place.

A step writes only past the positions that its state holds. So branches, and the states before and
after a step, can all use one buffer, for as long as each is the start of the longest.
"""

from weakref import WeakSet


class Claim:
    """Keeps the first `length` positions of a buffer as they are, for as long as it is held.

    A step holds one on what it writes. So a cancelled step, whose worker may still be writing,
    keeps others away until it has really ended.
    """

    def __init__(self, length: int, peers: WeakSet[Claim] | None = None) -> None:
        self.length = length
        self._peers = WeakSet() if peers is None else peers
        self._peers.add(self)

    def shortened(self, length: int) -> Claim:
        return Claim(length, self._peers)

    def longest(self) -> int:
        return max(peer.length for peer in self._peers)

    def extended(self, length: int) -> Claim | None:
        """The right to write up to this length, unless another holds any of those positions."""
        # It is made before the look at the others, so of two that race, one at least gives way.
        claim = Claim(length, self._peers)
        is_free = all(peer.length <= self.length for peer in self._peers if peer is not claim)
        return claim if is_free else None


def capacity_for(length: int) -> int:
    """The positions to allocate for a cache of this length, so that it is seldom copied."""
    return length + length // 4 + 64
