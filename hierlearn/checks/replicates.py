"""Posterior predictive checks: statistics of the response against those of simulated replicates."""

from collections.abc import Iterator, Mapping

import numpy as np

from hierlearn.arrays import Array
from hierlearn.checks.findings import Finding
from hierlearn.checks.inspection import Inspection
from hierlearn.family import PredictiveCheck
from hierlearn.prediction.answers import random_responses
from hierlearn.prediction.population import Population

# Quantiles, because a heavy-tailed model's statistics may have no SD. The ends lie 1.6 times as
# far out as the 5% and 95% points, which for a normal statistic makes a 99% interval.
QUANTILES, STRETCH = (0.05, 0.5, 0.95), 1.6
REPLICATES = 200


def predictive_findings(fit: Inspection) -> Iterator[Finding]:
    """One for each of the family's predictive checks."""
    model, training = fit.model, fit.model.training
    if not (checks := model.family.predictive_checks(training.table, training.formula)):
        return
    rng = fit.posterior.generator("replicates")
    population = Population(
        model, fit.draws.thinned(REPLICATES), int(rng.integers(2**63)), independent=True
    )
    try:
        replicates = np.ascontiguousarray(random_responses(population, training.table, rng).T)
    except NotImplementedError:  # a model of one's own may have no draws
        return
    observed = model.family.response.read(training.table)["value"]
    for check in checks:
        found = _statistics(check, observed)
        simulated = [list(_statistics(check, each).values()) for each in replicates]
        low, middle, high = np.quantile(simulated, QUANTILES, axis=0)
        low, high = (middle + STRETCH * (end - middle) for end in (low, high))
        values = np.array(list(found.values()))
        allowed = np.maximum(
            np.where(values > middle, high - middle, middle - low), check.tolerance
        )
        misses = np.abs(values - middle) / np.maximum(allowed, 1e-300)
        worst, low = int(misses.argmax()), low.clip(np.min(simulated, axis=0))
        text = (
            f"In the data {list(found)[worst]} is {values[worst]:.4g}, and the model predicts "
            f"{middle[worst]:.4g} [{low[worst]:.4g}, {high[worst]:.4g}]."
        )
        remedy = "" if (passed := bool(misses[worst] <= 1)) else check.remedy
        yield Finding(check.name, passed, text, remedy, everything=not check.means_only)


def _statistics(check: PredictiveCheck, response: Array) -> Mapping[str, float]:
    found = check.statistic(response)
    return found if isinstance(found, Mapping) else {f"the {check.name}": float(found)}
