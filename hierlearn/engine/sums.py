"""Sums whose like terms are collected, such as the log SD that every trial of a series adds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from hierlearn.engine.values import Operand, Value

DEEPEST = 5  # operations that are opened in a summand. A running total must not be unwound.


def collected(*summands: Operand) -> Operand:
    """Their sum, with each distinct term once, and one multiplication for each distinct weight."""
    weights: dict[Value, float] = defaultdict(float)
    known, count = 0.0, 0
    for term, weight in (pair for summand in summands for pair in _terms(summand, 1.0, DEEPEST)):
        if isinstance(term, Value):
            weights[term] += weight
            count += 1
        else:
            known += term * weight
    if len(weights) == count:  # opening them would only repeat what others may share
        return _added(summands)
    by_size: dict[float, tuple[list[Value], list[Value]]] = defaultdict(lambda: ([], []))
    numbers: Operand = known
    for term, weight in weights.items():
        if term.op == "data":
            numbers = numbers + term * weight
        else:
            by_size[abs(weight)][weight < 0].append(term)
    return _added([numbers, *(_difference(*sides, size) for size, sides in by_size.items())])


def _difference(added: list[Value], taken: list[Value], size: float) -> Operand:
    if not added:
        return _added(taken) * -size
    return (_added(added) - _added(taken)) * size


def _added(operands: Iterable[Operand]) -> Operand:
    return sum(operands, start=0.0)


def _terms(summand: Operand, weight: float, depth: int) -> Iterator[tuple[Operand, float]]:
    if not (depth and isinstance(summand, Value)):
        yield summand, weight
    elif summand.op == "affine":
        yield summand.constant[1], weight
        yield from _terms(summand.operands[0], weight * summand.constant[0], depth - 1)
    elif summand.op in ("add", "subtract"):
        signs = 1.0, 1.0 if summand.op == "add" else -1.0
        for operand, sign in zip(summand.operands, signs, strict=True):
            yield from _terms(operand, sign * weight, depth - 1)
    else:
        yield summand, weight
