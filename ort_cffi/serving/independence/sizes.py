"""Sizes that are known only as products of symbols, such as 12 * rows * length."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count

# A symbol names the unknown sizes that were broadcast to give it, so it is a multiple of each.
type Symbol = tuple[int, ...]
type Size = int | Product

_ROWS: Symbol = (0,)
_serial_numbers = count(1)


@dataclass(frozen=True, slots=True)
class Product:
    """It is never negative. No symbol but that of `ROWS` depends on the rows or their number."""

    factor: int
    symbols: tuple[Symbol, ...]  # In sorted order.


ROWS = Product(1, (_ROWS,))


def unknown() -> Product:
    """A size that is not known to equal any other."""
    return Product(1, ((next(_serial_numbers),),))


def times_rows(size: object) -> int:
    """How many times the number of rows is a factor."""
    return size.symbols.count(_ROWS) if isinstance(size, Product) else 0


def product(sizes: Iterable[Size]) -> Size:
    factor, symbols = 1, list[Symbol]()
    for size in sizes:
        if isinstance(size, Product):
            factor *= size.factor
            symbols += size.symbols
        else:
            factor *= size
    return Product(factor, tuple(sorted(symbols))) if symbols and factor else factor


def quotient(size: Size, divisor: Size) -> Size | None:
    """None unless it is sure to be a whole number."""
    top, bottom = (Product(each, ()) if isinstance(each, int) else each for each in (size, divisor))
    if not bottom.factor or top.factor % bottom.factor:
        return None
    left = list(top.symbols)
    for symbol in bottom.symbols:
        multiples = [each for each in left if set(symbol) <= set(each)]
        if not multiples:
            return None
        left.remove(least := min(multiples, key=len))
        if least != symbol:
            left += unknown().symbols
    return product([Product(top.factor // bottom.factor, tuple(left))])


def broadcast_size(first: Size, second: Size) -> Size:
    """What two sizes give when they are broadcast. Neither has the rows as a factor."""
    if first == second or second == 1:
        return first
    if isinstance(first, int):
        return second if first == 1 else first
    if isinstance(second, int):
        return second
    if first.factor == second.factor == len(first.symbols) == len(second.symbols) == 1:
        return Product(1, (tuple(sorted({*first.symbols[0], *second.symbols[0]})),))
    return unknown()
