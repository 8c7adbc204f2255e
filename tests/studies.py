"""Simulated studies as they are really run, and not as hierlearn's models or priors have them.

People and items differ in everything, with heavy tails. Cells are unbalanced, noise is skewed and
larger for some people, and a few trials are lapses. No generator here uses the library.
"""

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtr, ndtri

LAPSES = 0.02
LAPSE_TIMES = (200, 2500)


def effects(rng, sd, count):
    return sd * rng.standard_t(6, count) / np.sqrt(1.5)


def skewed(rng, count):
    """Ex-Gaussian noise with mean 0 and SD 1."""
    return 0.6 * rng.normal(size=count) + 0.8 * (rng.exponential(size=count) - 1)


def crossed(rng, people, items):
    """Each person loses up to 30% of their trials."""
    subject, item = np.indices((people, items)).reshape(2, -1)
    kept = rng.random(len(item)) > rng.uniform(0, 0.3, people)[subject]
    return pd.DataFrame({"subject": subject[kept], "item": item[kept]})


def varying(rng, data, mean, **sds):
    """A value for each row, with effects of the named groupings."""
    return mean + sum(effects(rng, sd, data[by].max() + 1)[data[by]] for by, sd in sds.items())


def timed(rng, data, shift):
    """Times in ms. Lapses ignore the conditions, and so dilute every true effect."""
    noise = rng.uniform(100, 180) * np.exp(varying(rng, data, 0, subject=0.25))
    base = varying(rng, data, 750, subject=rng.uniform(50, 150), item=rng.uniform(15, 50))
    rt = np.maximum(base + shift + noise * skewed(rng, len(data)), 150)
    lapsed = rng.random(len(data)) < LAPSES
    return data.assign(rt=np.where(lapsed, rng.uniform(*LAPSE_TIMES, len(data)), rt))


def _condition(rng, data):
    return rng.random(len(data)) < rng.uniform(0.25, 0.5)


def _slope(rng, data, mean):
    return varying(rng, data, mean, subject=rng.uniform(10, 50), item=rng.uniform(0, 25))


def within_effect(rng, is_real):
    data = crossed(rng, rng.integers(20, 41), rng.integers(60, 121))
    cond, effect = _condition(rng, data), is_real * rng.uniform(20, 80)
    data = timed(rng, data, cond * _slope(rng, data, effect))
    return data.assign(cond=np.where(cond, "b", "a")), effect * (1 - LAPSES)


def between_effect(rng, is_real):
    people = rng.integers(40, 81)
    data, effect = crossed(rng, people, 30), is_real * rng.uniform(50, 130)
    group = (np.arange(people) < rng.uniform(0.3, 0.5) * people)[data.subject]
    data = timed(rng, data, group * _slope(rng, data, effect))
    return data.assign(cond=np.where(group, "b", "a")), effect * (1 - LAPSES)


def interaction(rng, is_real):
    """Of two within-person factors, beside main effects that are real and vary."""
    data = crossed(rng, rng.integers(24, 41), rng.integers(80, 141))
    a, b, effect = _condition(rng, data), _condition(rng, data), is_real * rng.uniform(30, 100)
    mains = sum(own * _slope(rng, data, rng.uniform(30, 120)) for own in (a, b))
    data = timed(rng, data, mains + a * b * _slope(rng, data, effect))
    data = data.assign(a=np.where(a, "y", "x"), b=np.where(b, "y", "x"))
    return data, effect * (1 - LAPSES)


def slope_among_covariates(rng, is_real):
    """Five correlated traits of items. Of the other four, one matters much and one a little."""
    items = rng.integers(60, 121)
    data, effect = crossed(rng, rng.integers(15, 31), items), is_real * rng.uniform(15, 45)
    traits = (0.6 * skewed(rng, items)[:, None] + 0.8 * rng.normal(size=(items, 5)))[data.item]
    slopes = [varying(rng, data, own, subject=rng.uniform(4, 15)) for own in (effect, 70, 15, 0, 0)]
    data = timed(rng, data, (traits * np.transpose(slopes)).sum(axis=1))
    names = ["x", "z1", "z2", "z3", "z4"]
    return data.assign(**dict(zip(names, 5 + traits.T, strict=True))), effect * (1 - LAPSES)


def learning(rng, is_sudden):
    """Series of 12 to 20 trials with gaps, and the typical log time at the start."""
    series = crossed(rng, 10, 5).assign(series=lambda t: np.arange(len(t)))
    spreads = {"subject": 0.15, "item": 0.08, "series": 0.08}
    levels = np.log([rng.uniform(1800, 2600), rng.uniform(700, 1000)])
    start, end = (varying(rng, series, own, **spreads)[:, None] for own in levels)
    rate = varying(rng, series, logit(rng.uniform(0.12, 0.3)), subject=0.5, item=0.3, series=0.5)
    rate, trial = expit(rate)[:, None], np.arange(1, 21)
    unlearned = trial <= rng.geometric(rate) if is_sudden else (1 - rate) ** (trial - 1)
    noise = rng.uniform(0.18, 0.28) * np.exp(varying(rng, series, 0, subject=0.2))[:, None]
    logs = end + (start - end) * unlearned + noise * skewed(rng, unlearned.shape)
    lapses = np.log([400, 5000])
    logs = np.where(rng.random(logs.shape) < LAPSES, rng.uniform(*lapses, logs.shape), logs)
    seen = (trial <= rng.integers(12, 21, rate.shape)) & (rng.random(logs.shape) > 0.05)
    rows, slots = np.nonzero(seen)
    data = series.iloc[rows, :2].assign(trial=trial[slots], rt=np.exp(logs[seen]))
    return data.reset_index(drop=True), (1 - LAPSES) * levels[0] + LAPSES * lapses.mean()


def recognition(rng, is_dual):
    """Six ratings, of which lapses pick one at random, and the typical strength of a new item."""
    data = crossed(rng, 24, 200)
    studied, spreads = rng.random(len(data)) < rng.uniform(0.4, 0.6), {"subject": 0.3, "item": 0.3}
    typical, bias = -rng.uniform(0.4, 0.8), varying(rng, data, 0, subject=0.25, item=0.2)
    new = varying(rng, data, typical, **spreads) + bias
    old = varying(rng, data, rng.uniform(0.2, 0.5) + 0.5 * (not is_dual), **spreads) + bias
    spread = np.exp(varying(rng, data, np.log(rng.uniform(1.25, 1.5)), subject=0.2, item=0.1))
    strength = np.where(studied, rng.normal(old, 1 if is_dual else spread), rng.normal(new))
    recollection = ndtr(varying(rng, data, ndtri(rng.uniform(0.2, 0.4)), subject=0.5, item=0.4))
    strength[is_dual & studied & (rng.random(len(data)) < recollection)] = np.inf
    gaps = rng.gamma(8, 0.6 / 8, (24, 4)).cumsum(axis=1)
    criteria = np.pad(gaps, ((0, 0), (1, 0))) - gaps[:, [1]]
    rating = 1 + (strength[:, None] > criteria[data.subject]).sum(axis=1)
    rating = np.where(rng.random(len(data)) < LAPSES, rng.integers(1, 7, len(data)), rating)
    return data.assign(studied=studied, rating=rating), typical


def priming(rng, has_threshold):
    """Counts at three durations, with each cell's true accuracy. Without a threshold, all see."""
    people = rng.integers(20, 31)
    subject, duration = np.indices((people, 3)).reshape(2, -1)
    data = pd.DataFrame({"subject": subject, "duration": duration})
    gain = np.exp(varying(rng, data, 0, subject=rng.uniform(0.3, 0.6)))
    ability = np.array([rng.uniform(0.06, 0.2), rng.uniform(0.4, 0.6), 1.2])[duration]
    if has_threshold:
        ability = varying(rng, data, ability - rng.uniform(0.4, 0.6), subject=0.3).clip(0)
    ability = ability * gain * np.exp(effects(rng, 0.1, len(data)))
    accuracy = (1 - LAPSES) * ndtr(ability) + LAPSES / 2
    trials = rng.integers(60, 141, len(data))
    return data.assign(n=trials, k=rng.binomial(trials, accuracy)), accuracy


def _two_groups(*sizes):
    return pd.DataFrame({"cond": np.repeat(["a", "b"], sizes)}), np.repeat([0, 1], sizes)


def successes(rng, is_real):
    """One row of 30 to 80 trials a person, whose own chances follow a beta distribution."""
    data, is_second = _two_groups(*rng.integers(15, 31, 2))
    base, effect = rng.uniform(0.3, 0.6), is_real * rng.uniform(0.12, 0.25)
    mean, precision = base + effect * is_second, rng.uniform(6, 20)
    trials = rng.integers(30, 81, len(data))
    chances = rng.beta(mean * precision, (1 - mean) * precision)
    return data.assign(n=trials, k=rng.binomial(trials, chances)), effect


def events(rng, is_real):
    """Counts whose rates are lognormal, which neither of the count distributions assumes."""
    data, is_second = _two_groups(*rng.integers(30, 81, 2))
    base, sd = rng.uniform(3, 15), rng.uniform(0.4, 0.7)
    effect = is_real * base * rng.uniform(0.4, 0.9)
    rates = (base + effect * is_second) * rng.lognormal(-(sd**2) / 2, sd, len(data))
    return data.assign(y=rng.poisson(rates)), effect


def ratings(rng, is_real):
    """Mostly high ratings from two groups whose latent spreads differ. The latent unit is free."""
    data, is_second = _two_groups(*rng.integers(200, 501, 2))
    spread = np.where(is_second, rng.uniform(1.3, 1.7), 1)
    latent = is_real * rng.uniform(0.35, 0.7) * is_second + spread * effects(rng, 1, len(data))
    thresholds = np.array([-2, -1.4, -0.8, 0]) + rng.uniform(-0.15, 0.15, 4)
    return data.assign(y=1 + (latent[:, None] > thresholds).sum(axis=1)), np.nan if is_real else 0


def meta_analysis(rng, is_real):
    """Studies whose true effects differ, and whose errors are themselves estimated."""
    sizes = rng.integers(30, 300, rng.integers(10, 31))
    effect, errors = is_real * rng.uniform(0.25, 0.5), 2 / np.sqrt(sizes)
    estimates = rng.normal(effect + effects(rng, rng.uniform(0.15, 0.35), len(sizes)), errors)
    reported = errors * np.sqrt(rng.chisquare(sizes - 2) / (sizes - 2))
    return pd.DataFrame({"y": estimates, "se": reported}), effect


def unequal_spread(rng, is_real):
    """The smaller group is about twice as noisy."""
    data, is_second = _two_groups(rng.integers(60, 121), rng.integers(20, 41))
    effect, spread = is_real * rng.uniform(1, 2), np.where(is_second, rng.uniform(1.7, 2.5), 1)
    return data.assign(y=effect * is_second + spread * skewed(rng, len(data))), effect


def slow_tail(rng, is_real):
    """One condition stretches a gamma tail. Without an effect, its fast part makes up for that."""
    data = crossed(rng, rng.integers(12, 17), 80)
    cond, stretch = _condition(rng, data), rng.uniform(40, 80)
    tail = 150 * np.exp(varying(rng, data, 0, subject=0.2))
    tail = tail + cond * varying(rng, data, stretch, subject=10)
    fast = varying(rng, data, 500, subject=50) - cond * stretch * (not is_real)
    rt = rng.normal(fast, 45) + tail.clip(10) * rng.gamma(1.3, 1 / 1.3, len(data))
    return data.assign(rt=rt, cond=np.where(cond, "b", "a")), stretch * is_real
