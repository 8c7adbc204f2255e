"""Means over the draws, taken inside the machine so that nothing else of their size is stored."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from hierlearn.arrays import Array
from hierlearn.engine.program import Program
from hierlearn.engine.values import Operand, apply, assemble, inputs, segment

type Terms = Callable[..., Sequence[Operand]]


def normal_cdf(z: Operand) -> Operand:
    return apply("ndtr", z)


def averages(terms: Terms, *columns: Array) -> Array:
    """Terms by rows. The arguments of `terms` are each rows by draws, or a number for each row."""
    columns = tuple(x if x.ndim == 2 else x[:, None] for x in columns)
    widths = tuple(x.shape[1] for x in columns)
    return np.asarray(_program(terms, widths)(np.concatenate(columns, axis=1)).T / max(widths))


@lru_cache(maxsize=64)
def _program(terms: Terms, widths: tuple[int, ...]) -> Program:
    source, draws = inputs(sum(widths)), max(widths)
    ends = np.cumsum(widths).tolist()
    each = terms(*(segment(source, end - n, n) for end, n in zip(ends, widths, strict=True)))
    parts = [(np.full(draws, place), term) for place, term in enumerate(each)]
    return Program(source, assemble(len(parts), parts))
