"""Simulation-based calibration (Talts et al. 2018): `tox -e calibration -- [COUNT [KIND ...]]`.

If parameters come from the prior and data from the model, the truth's rank among the posterior
draws is uniform. Likewise, a model's mean posterior probability is the share of the data sets
that it generated. The simulations run through joblib, so on Dask if that backend is active.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed, parallel_config
from scipy import special, stats
from sklearn.base import clone

import hierlearn as hl
from tests.helpers import ESTIMATORS, experiment

KEPT = 99  # draws to rank among, far enough apart to be nearly independent
LEVEL = 0.001  # of each estimator's test, over all of its parameters
SAMPLING = {"draws": 500, "chains": 2}


def normal(mu, sigma):
    return hl.Prior("Normal", mu=mu, sigma=sigma)


def study(kind):
    """An estimator, a design without its response, and the options that make a rival of it."""
    half = hl.Prior("HalfNormal", sigma=0.5)
    design = experiment(8, "abc", 3, seed=0)[["subject", "cond", "x"]]
    if kind == "normal":
        # The effects keep their default g-priors, which the response does not scale.
        priors = {"Intercept": normal(0, 2), "sigma": hl.Prior("Gamma", mu=1, sigma=0.3)}
        priors |= {"sd(Intercept|subject)": half, "sd(x|subject)": half}
        model = hl.HierarchicalNormal("y ~ cond + x + (x|subject)", priors=priors)
        return model, design, {"formula": "y ~ x + (x|subject)"}
    if kind == "binomial":
        model = hl.HierarchicalBinomial("p(k, 4) ~ cond + x + (cond|subject)")
        return model, design, {"formula": "p(k, 4) ~ x + (cond|subject)"}
    if kind in ("student", "count", "ordinal", "response_time"):
        return (
            other_response(kind, {"sd(Intercept|subject)": half}),
            design,
            {"formula": "y ~ x + (1|subject)"},
        )
    if kind == "recognition":
        priors = {"new.Intercept": normal(-0.6, 0.3), "old.Intercept": normal(0.5, 0.3)}
        model = hl.DualProcessRecognition(ratings=[1, 2, 3, 4], priors=priors)
        design = hl.datasets.make_recognition(4, 60, random_state=0).drop(columns="rating")
        return model, design, {"process": "unequal_variance"}
    if kind == "learning":
        priors = {"start.Intercept": normal(1, 0.5), "end.Intercept": normal(0, 0.5)}
        priors |= {
            "sigma": hl.Prior("Gamma", mu=0.5, sigma=0.1),
            "start.sd(Intercept|subject)": half,
            "end.sd(Intercept|subject)": half,
        }
        joined = dict.fromkeys(["start", "end"], "~ 1 + (1|p|subject)")
        model = hl.EstesLearning(series=["subject", "item"], priors=priors, **joined)
        design = hl.datasets.make_learning(5, 2, 8, random_state=0).drop(columns="rt")
        return model, design, {"curve": "exponential"}
    model = hl.MassAtChance("p(k, 10) ~ cond + (1|subject)")
    return model, design, {"formula": "p(k, 10) ~ 1 + (1|subject)"}


def other_response(kind, priors):
    formula, sigma = "y ~ cond + x + (1|subject)", hl.Prior("Gamma", mu=0.5, sigma=0.1)
    if kind == "student":
        priors |= {"Intercept": normal(0, 2), "sigma": sigma}
        return hl.HierarchicalStudentT(formula, priors=priors)
    if kind == "count":
        return hl.HierarchicalCount(formula, priors={"Intercept": normal(1, 1)})
    if kind == "ordinal":
        return hl.HierarchicalOrdinal(formula, ratings=[1, 2, 3, 4])
    priors |= {"Intercept": normal(0, 0.5), "sigma": sigma, ".": normal(0, 0.2)}
    priors |= {"shift": hl.Prior("Uniform", lower=0, upper=1)}
    return hl.HierarchicalResponseTime(formula, priors=priors)


def _fitted(model, data, rng):
    """None if the data are refused. That depends on the data alone, so it biases neither check."""
    try:
        return clone(model).set_params(**SAMPLING, random_state=int(rng.integers(2**31))).fit(data)
    except hl.DataError:
        return None


def simulation(kind, seed, from_first=True, with_rival=False, planted=None, biased=None):
    """The truth's ranks, if it is the first model's, and that model's posterior probability."""
    model, design, changes = study(kind)
    models, rng = [model, clone(model).set_params(**changes)], np.random.default_rng(seed)
    data = hl.simulate(models[not from_first], design, "prior", random_state=rng)
    model.set_params(priors=(model.priors or {}) | (planted or {}))
    with warnings.catch_warnings(action="ignore"):
        fits = [_fitted(own, data, rng) for own in models[: 1 + with_rival]]
        if None in fits:
            return {}, np.nan
        logs = [hl.log_marginal_likelihood(fit).value for fit in fits] if with_rival else [np.nan]
    posterior, truth = fits[0].idata_.posterior, data.attrs["parameters"] if from_first else {}
    kept = np.linspace(0, fits[0].draws * fits[0].chains - 1, KEPT).astype(int)
    draws = {name: posterior[name].to_numpy().ravel()[kept] for name in truth}
    if biased in draws:
        draws[biased] = draws[biased] + draws[biased].std()
    found = {name: (own < truth[name]).sum() for name, own in draws.items() if np.ptp(own)}
    return found, special.softmax(logs)[0]


def ranks(kind, count, seed, planted=None, biased=None):
    """Simulations by parameters.

    To plant a fault, give priors that are used only to fit, or a parameter to move by one SD.
    """
    faults = {"planted": planted, "biased": biased}
    jobs = (delayed(simulation)(kind, [seed, i], **faults) for i in range(count))
    return pd.DataFrame([found for found, _ in Parallel()(jobs)]).dropna()


def uniformity(table):
    """The smallest p-value, times the number of tests: of each parameter's location and spread."""
    shares = (table + np.random.default_rng(0).random(table.shape)) / (KEPT + 1)
    tests = [stats.kstest(own, "uniform").pvalue.min() for own in (shares, abs(2 * shares - 1))]
    # The mean of the normal scores is the most powerful test of a bias.
    z = np.abs(special.ndtri(shares).mean(axis=0)).max() * np.sqrt(len(table))
    return min(1.0, 3 * table.shape[1] * min(*tests, 2 * stats.norm.sf(z)))


def with_rivals(kind, count, seed):
    """The ranks of the half of the data sets that are the first model's, and `agreement`."""
    truths = np.arange(count) % 2 == 0
    jobs = (delayed(simulation)(kind, [seed, 1, i], bool(x), True) for i, x in enumerate(truths))
    found, probabilities = zip(*Parallel()(jobs), strict=True)
    return pd.DataFrame(found).dropna(), agreement(probabilities, truths)


def agreement(probabilities, truths):
    """The first model's mean posterior probability, its true share, and their difference in SEs."""
    table = pd.DataFrame({"found": probabilities, "truth": truths}).dropna()
    by_truth, mean, share = table.groupby("truth").found, table.found.mean(), table.truth.mean()
    error = np.sqrt((by_truth.size() * by_truth.var()).sum()) / len(table)
    return mean, share, (mean - share) / error


def main(count=200, *kinds):
    passed, count = True, int(count)
    for kind in kinds or ESTIMATORS:
        table, (mean, share, z) = with_rivals(kind, count, 0)
        table = pd.concat([table, ranks(kind, count - len(table) + count // 20, 0)])
        p = uniformity(table)
        passed &= p > LEVEL and abs(z) < stats.norm.isf(LEVEL / 2) and len(table) >= count
        print(
            f"{kind}: {len(table)} simulations of {table.shape[1]} parameters, p = {p:.3f}; "
            f"mean model probability {mean:.3f} against {share:.3f}, z = {z:.2f}",
            flush=True,
        )
    if kinds and "binomial" not in kinds:
        return passed
    p = uniformity(ranks("binomial", count, 0, {"x": normal(0, 0.05)}))
    print(f"binomial, with a wrong prior planted: p = {p:.1g}")
    return passed and p < LEVEL


if __name__ == "__main__":
    with parallel_config(n_jobs=-1):
        sys.exit(not main(*sys.argv[1:]))
