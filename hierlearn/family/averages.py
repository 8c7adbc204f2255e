"""Means over the draws, taken inside the machine so that nothing else of their size is stored."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from hierlearn.arrays import Array
from hierlearn.engine.program import Program
from hierlearn.engine.values import Operand, apply, assemble, data, inputs, segment

WORTH_SHARING, MOST_SHARED_DRAWS = 100_000, 20_000  # numbers in a chunk, and in a cached program

type Terms = Callable[..., Sequence[Operand]]


def normal_cdf(z: Operand) -> Operand:
    return apply("ndtr", z)


def averages(terms: Terms, *columns: Array) -> Array:
    """Terms by rows. The arguments of `terms` are each rows by draws, or a number for each row."""
    columns = tuple(x if x.ndim == 2 else x[:, None] for x in columns)
    draws = max(x.shape[1] for x in columns)
    # What all rows share, as they may an SD, becomes a part of the program.
    may_share = len(columns[0]) * draws >= WORTH_SHARING and draws <= MOST_SHARED_DRAWS
    shared = [may_share and not x.strides[0] for x in columns[:-1]] + [False]
    pairs = list(zip(columns, shared, strict=True))
    arguments = tuple(x[0].astype(float).tobytes() if once else x.shape[1] for x, once in pairs)
    points = np.concatenate([x for x, once in pairs if not once], axis=1)
    return np.asarray(_program(terms, arguments, draws)(points).T / draws)


@lru_cache(maxsize=16)
def _program(terms: Terms, arguments: tuple[int | bytes, ...], draws: int) -> Program:
    """Each argument is the width of an input, or else its numbers."""
    widths = [x if isinstance(x, int) else 0 for x in arguments]
    source, starts = inputs(sum(widths)), np.cumsum([0, *widths]).tolist()
    operands = (
        segment(source, start, x) if isinstance(x, int) else data(np.frombuffer(x))
        for start, x in zip(starts, arguments, strict=False)
    )
    parts = [(np.full(draws, place), term) for place, term in enumerate(terms(*operands))]
    return Program(source, assemble(len(parts), parts))
