"""Fits of ordinary tables under the defaults: `tox -e sweep -- [COUNT [SEED [KIND ...]]]`.

Every parameter that takes a formula gets a group term. No fit may raise, and at most 2% may warn.
The tables are made with NumPy alone, and vary in their unit, size, balance and spread.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed, parallel_config
from scipy import special

import hierlearn as hl

KINDS = ("normal", "student", "shifted_lognormal", "exgaussian", "binomial", "count", "ordinal")
ROWS_PER_GROUP, GROUPS, MOST_ROWS = (10, 30, 100, 300, 1000, 3000), (6, 40), 30_000
TOLERATED_WARNINGS = 0.02
EACH_GROUP = "~ 1 + (1|g)"


def case(kind, rows, rng):
    """An estimator, and a table with about so many rows in each group."""
    groups = rng.integers(GROUPS[0], min(GROUPS[1], MOST_ROWS // rows) + 1)
    sizes = np.clip(rows * rng.uniform(0.7, 1.3, groups), ROWS_PER_GROUP[0], ROWS_PER_GROUP[-1])
    g = np.repeat(np.arange(groups), sizes.astype(int))
    cond, x = rng.integers(2, size=len(g)), rng.normal(size=len(g))

    def by_group(largest_sd):
        """Effects for each row, whose SD is 0 in one table of five."""
        return rng.normal(0, largest_sd * rng.uniform(0.2, 1) * (rng.random() > 0.2), groups)[g]

    def positive(low, high, largest_sd):
        return rng.uniform(low, high) * np.exp(by_group(largest_sd))

    eta = rng.uniform(0, 0.6) * cond + rng.uniform(-0.3, 0.3) * x + by_group(1)
    formula, unit = "y ~ cond + x + (1|g)", rng.choice([0.001, 1])
    if kind == "normal":
        model = hl.HierarchicalNormal(formula, sigma=EACH_GROUP)
        y = unit * (500 + 100 * rng.normal(eta, positive(0.3, 2, 0.5)))
    elif kind == "student":
        model = hl.HierarchicalStudentT(formula, sigma=EACH_GROUP)
        noise = positive(0.3, 2, 0.5) * rng.standard_t(rng.choice([3, 6, 50]), len(g))
        y = unit * (500 + 100 * (eta + noise))
    elif kind == "shifted_lognormal":
        model = hl.HierarchicalResponseTime(formula, sigma=EACH_GROUP, shift=EACH_GROUP)
        above = rng.lognormal(5.7 + 0.3 * eta, positive(0.3, 0.7, 0.25))
        y = unit * (positive(150, 400, 0.25) + above).round()
    elif kind == "exgaussian":
        model = hl.HierarchicalResponseTime(
            formula, distribution=kind, sigma=EACH_GROUP, tau=EACH_GROUP
        )
        times = rng.normal(600 + 60 * eta, positive(30, 70, 0.25))
        y = unit * (times + rng.exponential(positive(60, 250, 0.4))).round()
    elif kind == "binomial":
        model = hl.HierarchicalBinomial(formula)
        y = rng.binomial(1, special.expit(rng.uniform(-2, 2) + eta))
    elif kind == "count":
        model, shape = hl.HierarchicalCount(formula), rng.choice([1, 5, 1e4])
        y = rng.poisson(np.exp(rng.uniform(-1, 4) + eta) * rng.gamma(shape, 1 / shape, len(g)))
    else:
        model = hl.HierarchicalOrdinal(formula, ratings=[1, 2, 3, 4, 5])
        y = 1 + np.searchsorted(
            np.array([-1.2, -0.4, 0.4, 1.2]) + rng.normal(0, 0.4), rng.normal(eta)
        )
    table = pd.DataFrame({"y": y, "cond": np.array(["a", "b"])[cond], "x": x, "g": g})
    return model.set_params(random_state=int(rng.integers(2**31))), table


def outcome(kind, number, seed):
    """One row of the report. Successive numbers take the sizes in turn."""
    rows = ROWS_PER_GROUP[number % len(ROWS_PER_GROUP)]
    model, table = case(kind, rows, np.random.default_rng([seed, KINDS.index(kind), number]))
    began, error = time.perf_counter(), ""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            model.fit(table)
        except Exception as raised:  # whatever it is, the sweep is there to count it
            error = repr(raised)
    found = {"kind": kind, "number": number, "rows": rows, "groups": table.g.nunique()}
    found |= {"seconds": time.perf_counter() - began, "error": error}
    return found | {"warning": " ".join(str(each.message) for each in caught)}


def main(count=210, seed=0, *kinds):
    kinds = kinds or KINDS
    numbers = range(-(-int(count) // len(kinds)))
    jobs = (delayed(outcome)(kind, number, int(seed)) for number in numbers for kind in kinds)
    found = []
    for each in Parallel(return_as="generator_unordered")(jobs):
        found.append(each)
        if each["error"] or each["warning"]:
            print(each, flush=True)
    table = pd.DataFrame(found)
    table = table.assign(raised=table.error != "", warned=table.warning != "")
    print(table.groupby("kind")[["raised", "warned"]].sum())
    print(table.pivot_table("seconds", "kind", "rows", "median").round(1))
    print(f"{len(table)} tables: {table.raised.sum()} raised, and {table.warned.sum()} warned")
    return not table.raised.any() and table.warned.mean() <= TOLERATED_WARNINGS


if __name__ == "__main__":
    with parallel_config(n_jobs=-1):
        sys.exit(not main(*sys.argv[1:]))
