"""How well each parameter's chains have mixed, and which of many effects have mixed worst."""

from collections.abc import Collection, Mapping
from functools import lru_cache

import numpy as np
import pandas as pd
from scipy import fft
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
    """ArviZ's statistics. It would take one parameter at a time, and slowly."""
    count, chains, length = draws.shape
    places = (np.array(TAILS) * (chains * length - 1)).astype(int)
    ends = np.sort(draws.reshape(count, -1)).T[places, :, None, None]
    draws = _halves(draws)
    middle = draws[0].size // 2
    medians = np.sort(draws.reshape(count, -1))[:, middle - 1 : middle + 1].mean(axis=1)
    scores = _normal_scores(np.stack([draws, np.abs(draws - medians[:, None, None])]))
    sizes = _effective_sizes(np.stack([scores[0], *(draws <= ends)]))
    r_hats = _r_hats(scores if chains > 1 else _halves(scores))
    return np.column_stack([sizes[0], sizes[1:].min(axis=0), np.fmax(*r_hats)])


def _halves(chains: Array) -> Array:
    """Twice as many chains along the last axis but one, without any middle draw."""
    half = chains.shape[-1] // 2
    return np.concatenate([chains[..., :half], chains[..., -half:]], axis=-2)


@np.errstate(all="ignore")  # a chain that never moved
def _r_hats(chains: Array) -> Array:
    """Over the last two axes."""
    length, means = chains.shape[-1], chains.mean(axis=-1, keepdims=True)
    centred = chains - means
    within = np.vecdot(centred, centred).mean(axis=-1) / (length - 1)
    return np.asarray(np.sqrt(means.var(axis=(-2, -1), ddof=1) / within + 1 - 1 / length))


@np.errstate(all="ignore")  # an indicator that is the same in all draws
def _effective_sizes(chains: Array) -> Array:
    """Over the last two axes, by Geyer's initial monotone sequence."""
    count, length = chains.shape[-2:]
    means, padded = chains.mean(axis=-1, keepdims=True), fft.next_fast_len(2 * length, real=True)
    spectra = fft.rfft(chains - means, padded)
    powers = (spectra.real**2 + spectra.imag**2).mean(axis=-2)
    covariances = fft.irfft(powers, padded)[..., : max(2, length - 1) // 2 * 2] / length
    within = covariances[..., :1] * length / (length - 1)
    total = covariances[..., :1] + means.var(axis=-2, ddof=1)
    correlations = 1 - (within - covariances) / total
    correlations[..., 0] = 1
    pairs = correlations[..., ::2] + correlations[..., 1::2]
    falling = np.minimum.accumulate(pairs[..., :-1], axis=-1)
    # Of the pair that ends the sequence, the even lag may still count.
    end = (falling > 0).sum(axis=-1, keepdims=True)
    even, pair = (np.take_along_axis(x, end, -1)[..., 0] for x in (correlations[..., ::2], pairs))
    time = 2 * falling.clip(0).sum(axis=-1) - 1 + np.where(pair < 0, even.clip(0), even)
    time = np.maximum(time, 1 / np.log10(count * length))
    return count * length / np.where(total[..., 0] > 0, time, 1)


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
