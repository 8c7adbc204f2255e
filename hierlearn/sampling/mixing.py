"""How well each parameter's chains have mixed, and which of many effects have mixed worst."""

from collections.abc import Collection, Mapping
from functools import lru_cache

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from scipy.special import ndtri

from hierlearn.arrays import Array, row_chunks
from hierlearn.model.draws import Draws

STATISTICS = ("ess_bulk", "ess_tail", "r_hat")
TAILS = (0.05, 0.95)
STRETCHES = 20  # of each chain
SUSPECTS = 2  # by each of three measures


def per_parameter(named: Mapping[str, Array], fixed: Collection[str], chains: int) -> pd.DataFrame:
    """The `statistics` as a table."""
    return pd.DataFrame(statistics(named, fixed, chains), index=list(named), columns=STATISTICS)


def statistics(named: Mapping[str, Array], fixed: Collection[str], chains: int) -> Array:
    """A row of `STATISTICS` for each parameter.

    One that is fixed has mixed perfectly, and any other that never moved has not mixed at all.
    """
    draws, is_fixed = np.array(list(named.values())), np.array([name in fixed for name in named])
    count = draws.shape[1]
    found = np.where(is_fixed[:, None], (count, count, 1.0), (1.0, 1.0, np.inf))
    free = np.flatnonzero(~is_fixed & (np.ptp(draws, axis=1) > 0))
    for rows in (free[chunk] for chunk in row_chunks(len(free), count, times_smaller=160)):
        found[rows] = _rank_normalised(draws[rows].reshape(len(rows), chains, -1))
    return found


def _rank_normalised(draws: Array) -> Array:
    """ArviZ's statistics. It would rank each parameter three times, and slowly."""
    count, chains, length = draws.shape
    places = (np.array(TAILS) * (chains * length - 1)).astype(int)
    ends = np.sort(draws.reshape(count, -1)).T[places, :, None, None]
    if length % 2:
        draws = np.delete(draws, length // 2, axis=2)
    middle = draws[0].size // 2
    medians = np.sort(draws.reshape(count, -1))[:, middle - 1 : middle + 1].mean(axis=1)
    scores = _normal_scores(np.stack([draws, np.abs(draws - medians[:, None, None])]))
    sizes = array_stats.ess(np.stack([scores[0], *(draws <= ends)]), method="mean")
    with np.errstate(all="ignore"):  # a chain that never moved
        r_hats = array_stats.rhat(scores.reshape(2, count, max(chains, 2), -1), method="split")
    return np.column_stack([sizes[0], sizes[1:].min(axis=0), np.fmax(*r_hats)])


def _normal_scores(draws: Array) -> Array:
    """Over the last two axes; ties share their mean rank."""
    rows = draws.reshape(-1, size := draws.shape[-2] * draws.shape[-1])
    scores = np.empty(rows.shape)
    for row, order, result in zip(rows, rows.argsort(), scores, strict=True):
        rising = row[order]
        ends = np.flatnonzero(np.concatenate([[True], rising[1:] != rising[:-1], [True]]))
        result[order] = _score_table(size)[ends[:-1] + ends[1:] + 1].repeat(ends[1:] - ends[:-1])
    return scores.reshape(draws.shape)


@lru_cache(maxsize=4)
def _score_table(size: int) -> Array:
    """Blom's, by twice the rank."""
    return np.asarray(ndtri((np.arange(2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4)))


def slowest_effects(draws: Draws, chains: int) -> dict[str, Array]:
    """The effects whose stretches of draws differ most, in their means or in their spreads.

    That takes one pass, where the full diagnostics of thousands would outlast the fit.
    """
    each = [levels.reshape(-1, draws.count) for levels in draws.effects]
    scores = [
        _unevenness(effects[rows].reshape(-1, chains, draws.count // chains))
        for effects in each
        for rows in row_chunks(len(effects), draws.count, times_smaller=40)
    ]
    rows = [row for effects in each for row in effects]
    worst = np.argsort(-np.hstack([np.empty((3, 0)), *scores]), axis=1)[:, :SUSPECTS]
    return {f"effect {place}": rows[place] for place in np.unique(worst)}


def _unevenness(effects: Array) -> Array:
    """The share of the variance between short stretches, between halves, and of the squares."""
    stretches = min(STRETCHES, effects.shape[2] // 2 * 2)
    kept = effects[..., : effects.shape[2] // stretches * stretches]
    kept = kept.reshape(len(kept), kept.shape[1] * stretches, -1)
    centred = kept - kept.mean(axis=(1, 2), keepdims=True)
    even = np.full(centred.shape[2], 1 / centred.shape[2])
    means, squares = centred @ even, np.square(centred, out=centred) @ even
    halves = means.reshape(len(means), -1, stretches // 2).mean(axis=2)
    variance, flat = squares.mean(axis=1), centred.reshape(len(kept), -1)
    totals = np.array([variance, variance, np.vecdot(flat, flat) / flat.shape[1] - variance**2])
    between = np.array([x.var(axis=1) for x in (means, halves, squares)])
    return np.divide(between, totals, out=np.full(totals.shape, np.inf), where=totals > 0)
