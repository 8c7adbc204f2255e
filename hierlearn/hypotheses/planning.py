"""How often a planned study would find an effect, or mislead."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats.mstats import mjci
from sklearn.base import clone

from hierlearn.alerts import silenced, warn
from hierlearn.analysis.printing import NotedTable
from hierlearn.analysis.simulation import model_for, simulated
from hierlearn.errors import ComparisonError, DataError, HierlearnError
from hierlearn.evidence.results import ReliabilityWarning
from hierlearn.evidence.variants import evidence
from hierlearn.hypotheses.term_models import named_test
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model
from hierlearn.parallel import available_cores, run_jobs
from hierlearn.resolution.sum_coding import averaging
from hierlearn.sampling.settings import Settings
from hierlearn.wrappers import Estimator, unwrapped

STUDIES_PER_JOB = 5
TOLERATED_FAILURES = 0.05


class _Study(NamedTuple):
    log_bf: float
    width: float
    reliable: bool


def design_analysis(
    model: Estimator,
    designs: Mapping[Any, Any],
    truth: Mapping[str, float],
    term: str,
    n_simulations: int = 200,
    threshold: float = 10,
    random_state: Any = None,
    *,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Simulate studies of each design, with and without an effect, and test each as `term_tests`.

    Parameters
    ----------
    model : estimator
        It simulates and analyses the studies. A fit that it may have is not used.
    designs : dict of frames
        By label, the rows of each design. They need no response.
    truth : dict
        A value for each parameter, as for `simulate`. Every study gets new groups.
    term : str
        The fixed term to test, named as in `term_tests`. Under the null it is zero on average
        over any terms that it interacts with, and those keep their values.
    n_simulations : int, default 200
        The studies of each design under the truth, and again under the null.
    threshold : float, default 10
        The Bayes factor that counts as evidence.
    random_state : int or Generator, optional
        An integer gives the same table every time.
    n_jobs : int, optional
        Studies to run at once, through joblib. None uses all cores.

    Returns
    -------
    DataFrame
        A row for each design. `power` is the share of studies with evidence for the term under
        the truth, `misleading` that under the null, and `null_power` the share with evidence for
        the null under the null. `width` is the median width of the term's 95% interval under the
        truth. Each has a Monte Carlo error, such as `power_se`. `unreliable` is the share of
        studies whose test failed its checks or whose data were refused; they count as no evidence.

    Examples
    --------
    >>> import pandas as pd
    >>> import hierlearn as hl
    >>> designs = {80: pd.DataFrame({"group": ["a", "b"] * 40})}
    >>> truth = {"Intercept": 0, "group[b]": 2, "sigma": 1}
    >>> model = hl.HierarchicalNormal("y ~ group")
    >>> hl.design_analysis(model, designs, truth, "group", 2, n_jobs=1).power.tolist()
    [1.0]
    """
    model, rng = clone(unwrapped(model)), np.random.default_rng(random_state)
    truth = truth.to_dict() if isinstance(truth, pd.Series) else truth
    if not (isinstance(designs, Mapping) and designs and isinstance(truth, Mapping)):
        raise HierlearnError("designs is a dict of frames by label, and truth a dict of values.")
    if not (isinstance(n_simulations, Integral) and n_simulations > 1):
        raise HierlearnError(f"n_simulations must be a whole number from 2, not {n_simulations!r}.")
    if not (isinstance(threshold, Real) and threshold > 1):
        raise HierlearnError(f"threshold is a Bayes factor above 1, not {threshold!r}.")
    jobs = []
    for design in designs.values():
        built, values = model_for(model, design, truth, rng)
        for draws in (values, _without_effect(built, values, model.get_params()["priors"], term)):
            seeds = rng.integers(2**31, size=n_simulations)
            batches = np.array_split(seeds, -(-n_simulations // STUDIES_PER_JOB))
            jobs += [(model, built, draws, design, term, draws is values, x) for x in batches]
    verbose, cores = model.get_params()["verbose"], available_cores(n_jobs)
    found = run_jobs(_studies, jobs, "Simulating studies", verbose, cores)
    studies = np.reshape([study for batch in found for study in batch], (len(designs), 2, -1, 3))
    rows = [_shares(*each, math.log(threshold)) for each in studies]
    table = NotedTable(rows, index=pd.Index(list(designs), name="design", tupleize_cols=False))
    if (worst := table.unreliable.max()) > TOLERATED_FAILURES:
        warn(
            f"In {worst:.0%} of the studies of one design, the data were refused or the test was "
            "unreliable. Those count as no evidence. Simulate one and fit it, to see why.",
            ReliabilityWarning,
        )
    table.attrs = {"term": term, "threshold": threshold}
    return table


def _without_effect(model: Model, truth: Draws, priors: Any, term: str) -> Draws:
    test = named_test(model, priors, term)
    reported = next(each for each in model.reported if each.name == test.predictor.name)
    host, coding = reported.host, reported.host.design.fixed
    places = np.concatenate([atom.places for atom in test.atoms])
    effect = test.centred.from_reported @ reported.coefficients(truth.coefficients)
    if np.abs(effect[places]).max() < 1e-12 * (1 + np.abs(effect).max()):
        raise ComparisonError(f"Under this truth {test.label} has no effect, so there is no power.")
    change = np.linalg.solve(
        test.centred.from_reported, np.isin(range(len(coding)), places)[:, None] * effect
    )
    moved = truth.coefficients[host.name] - np.linalg.solve(reported.fixed[host.name], change)
    return replace(truth, coefficients=truth.coefficients | {host.name: moved})


def _studies(
    estimator: Estimator,
    model: Model,
    truth: Draws,
    design: Any,
    term: str,
    is_true: bool,
    seeds: Any,
) -> list[_Study]:
    found = []
    for rng in map(np.random.default_rng, seeds):
        data = simulated(estimator, model, truth, design, "average", rng)
        try:
            with silenced():
                found.append(_analysed(estimator, data, term, is_true, rng))
        except DataError:  # such as a binary response that came out constant
            found.append(_Study(0.0, math.nan, False))
    return found


def _analysed(
    estimator: Estimator, data: pd.DataFrame, term: str, with_width: bool, rng: np.random.Generator
) -> _Study:
    options = estimator.get_params()
    settings = Settings.of(options | {"n_jobs": 1, "random_state": 0})
    test = named_test(estimator.definition.build(data), options["priors"], term)
    full, null = (
        evidence(side.build(options["priors"]), settings, int(rng.integers(2**31)))
        for side in test.sides(options["prior_scale"])
    )
    width = math.nan
    if with_width:
        coding, coefficients = test.predictor.design.fixed, full.draws().coefficients
        matrix = averaging(test.model, test.predictor)[coding.spans[test.atoms[0].term]]
        if len(matrix) > test.width:  # cell means, whose differences are the effect
            matrix = matrix[1:] - matrix[0] if test.term else matrix.mean(axis=0, keepdims=True)
        ends = np.quantile(matrix @ coefficients[test.predictor.name], [0.025, 0.975], axis=1)
        width = float(np.mean(ends[1] - ends[0]))
    reliable = full.marginal.reliable and null.marginal.reliable and not test.problem
    return _Study(full.marginal.value - null.marginal.value if reliable else 0.0, width, reliable)


def _shares(effect: Any, null: Any, threshold: float) -> dict[str, float]:
    """From each truth's studies, by the fields of a study."""
    hits = {
        "power": effect[:, 0] > threshold,
        "misleading": null[:, 0] > threshold,
        "null_power": null[:, 0] < -threshold,
    }
    row: dict[str, float] = {}
    for name, each in hits.items():
        smoothed = (each.sum() + 1) / (len(each) + 2)  # a share of 0 or 1 is not known exactly
        row |= {name: each.mean(), f"{name}_se": math.sqrt(smoothed * (1 - smoothed) / len(each))}
    widths = effect[np.isfinite(effect[:, 1]), 1]
    row["width"] = np.median(widths) if len(widths) else math.nan
    row["width_se"] = mjci(widths, 0.5).item() if len(widths) > 2 else math.nan
    return row | {"unreliable": 1 - np.mean([effect[:, 2], null[:, 2]])}
