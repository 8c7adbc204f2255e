"""The tables that the benchmarks fit: real ones by name, and simulated ones of any size."""

import numpy as np
import pandas as pd


def _nested(rng, counts, sizes):
    """Ids for each level of a hierarchy, in which every unit has a random number of children."""
    ids = [np.arange(counts)]
    for size in sizes:
        parent = np.repeat(np.arange(len(ids[-1])), 1 + rng.poisson(size - 1, len(ids[-1])))
        ids = [*(level[parent] for level in ids), np.arange(len(parent))]
    return ids[:-1]


def _effects(rng, ids, sd):
    return rng.normal(0, sd, ids.max() + 1)[ids]


def pupils(rng):
    """About seven occasions for each of 1,000 pupils in 50 schools, who all grow differently."""
    school, pupil = _nested(rng, 50, (20, 7))
    table = pd.DataFrame({"school": school, "pupil": pupil})
    table["year"] = table.groupby("pupil").cumcount() + rng.uniform(0, 0.5, len(table))
    growth = 0.5 + _effects(rng, school, 0.1) + _effects(rng, pupil, 0.15)
    level = _effects(rng, school, 0.5) + _effects(rng, pupil, 1)
    return table.assign(y=rng.normal(level + growth * table.year, 0.7))


def wards(rng):
    """About 10,000 patients in wards, hospitals and regions, under a treatment that varies."""
    region, hospital, ward = _nested(rng, 15, (8, 6, 14))
    table = pd.DataFrame({"region": region, "hospital": hospital, "ward": ward})
    table["age"], table["treated"] = rng.normal(size=len(table)), rng.integers(2, size=len(table))
    level = sum(_effects(rng, ids, 0.4) for ids in (region, hospital, ward)) + 0.2 * table.age
    return table.assign(y=rng.normal(level + (0.3 + _effects(rng, hospital, 0.2)) * table.treated))


def predictors(rng, rows, columns):
    """Correlated numbers, of which one in five has an effect."""
    x = rng.normal(size=(rows, columns)) + 0.5 * rng.normal(size=(rows, 1))
    table = pd.DataFrame(x).add_prefix("x").assign(g=rng.integers(20, size=rows))
    mean = x[:, ::5] @ rng.normal(0, 0.5, x[:, ::5].shape[1]) + _effects(rng, table.g, 0.5)
    return table.assign(y=rng.normal(mean))


def series(rng, longest):
    """A hundred learners with ten trials each, and one more with so many."""
    lengths = [*[10] * 100, longest]
    learner = np.repeat(np.arange(len(lengths)), lengths)
    trial = np.concatenate([np.arange(1, length + 1) for length in lengths])
    has_learned = trial > rng.geometric(0.2, len(lengths))[learner]
    times = np.exp(rng.normal(8 - has_learned, 0.25))
    return pd.DataFrame({"learner": learner, "trial": trial, "rt": times})


def crossed(rng, kind, subjects):
    """Fifty rows a subject, from 200 items, with a response for this kind of estimator."""
    rows = 50 * subjects
    subject, item = rng.integers(subjects, size=rows), rng.integers(200, size=rows)
    table = pd.DataFrame({"subject": subject, "item": item, "x": rng.normal(size=rows)})
    mean = 0.3 * table.x + _effects(rng, subject, 0.8) + _effects(rng, item, 0.5)
    responses = {
        "normal": lambda: rng.normal(mean),
        "student": lambda: mean + rng.standard_t(4, rows),
        "binomial": lambda: rng.logistic(mean) > 0,
        "count": lambda: rng.negative_binomial(3, 3 / (3 + np.exp(1 + mean / 2))),
        "ordinal": lambda: np.digitize(rng.normal(mean), [-1.5, -0.5, 0.5, 1.5]),
        "response_time": lambda: 250 + np.exp(rng.normal(6 + mean / 4, 0.4)),
    }
    return table.assign(y=responses[kind]())


def read(name):
    from tests import shared

    if name in ("pupils", "wards"):
        return globals()[name](np.random.default_rng(0))
    return shared.repeated_arithmetic() if name == "alphabet_arithmetic" else shared.data(name)
