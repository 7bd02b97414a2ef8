"""How large a batch should be, found from how long runs take."""

import math

# A run that is quicker than this takes less time than handing it to another thread would.
QUICK_SECONDS = 50e-6

_SAMPLES = 7
_TRIAL_SAMPLES = 3
# A larger batch has to save this much to be worth its latency and memory.
_WORTHWHILE = 1.03
# Once in this many runs the next size up is tried again, since one slow moment proves little.
_RETRY_INTERVAL = 16
# This share of the smallest size may always be padding, or no larger batch might ever be tried.
_LEAST_PADDING_SHARE = 1 / 12
_MEMORY = 512  # Runs, after which a size's timings are forgotten.
# A feed is split only into pieces that take about this long or more, and only if the model is so
# slow that copying the results together costs next to nothing.
_PIECE_SECONDS = 0.025
_LEAST_PIECES = 4
_SLOW_SECONDS_PER_ELEMENT = 50e-9


class BatchSizer:
    """Looks for the smallest size, in input elements, at which an element is about cheapest.

    Sizes go by powers of two. Past some size a batch leaves the processor's cache and gains nothing.
    """

    def __init__(self) -> None:
        self.limit = 0  # The size not to merge beyond.
        self.most_padding = 0.0  # As much as one more run would cost.
        self.piece_size = math.inf  # The size of the pieces of a large feed.
        # How long one feed takes. It falls at once and rises slowly, so as to ignore pauses.
        self.single_seconds = math.inf
        self.seconds_an_element = math.inf  # At the best size.
        self._runs = 0
        self._samples: dict[int, tuple[float, ...]] = {}
        self._costs: dict[int, tuple[float, int]] = {}  # Seconds an element, and when last seen.

    def note_single(self, seconds: float) -> None:
        ceiling = self.single_seconds * 1.5 + 1e-6
        self.single_seconds = seconds if seconds < ceiling else ceiling

    def is_too_large(self, size: int) -> bool:
        return size >= _LEAST_PIECES * self.piece_size

    def note_run(self, size: int, seconds: float) -> None:
        """Any thread may call this. A timing that is lost in a race does no harm."""
        self._runs = now = self._runs + 1
        level = (size - 1).bit_length()
        samples = self._samples[level] = (*self._samples.get(level, ()), seconds / size)[-_SAMPLES:]
        ordered = sorted(samples)
        costs = {key: each for key, each in self._costs.items() if now - each[1] < _MEMORY}
        costs[level] = ordered[len(ordered) // 3], now  # Other work only ever adds time.
        self._costs = costs

        self.seconds_an_element = least = min(cost for cost, _ in costs.values())
        best = min(key for key, (cost, _) in costs.items() if cost <= least * _WORTHWHILE)
        is_untried = best + 1 not in costs or len(self._samples[best + 1]) < _TRIAL_SAMPLES
        self.limit = 2 << best if is_untried or now % _RETRY_INTERVAL == 0 else 1 << best
        # What the smallest runs cost beyond their elements. Their mean size is 3/4 of their level's.
        smallest = min(costs)
        overhead = (costs[smallest][0] / least - 1) * 3 / 4 if least else 0
        self.most_padding = max(overhead, _LEAST_PADDING_SHARE) * (1 << smallest)
        if least < _SLOW_SECONDS_PER_ELEMENT:
            self.piece_size = math.inf
        elif best == smallest:  # Nothing smaller has been tried.
            self.piece_size = _PIECE_SECONDS / least
        else:
            self.piece_size = max(1 << best, _PIECE_SECONDS / least)
