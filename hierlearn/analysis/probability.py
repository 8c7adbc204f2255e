"""The probability of a statement, and the Bayes factors of the constraint that it makes."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hierlearn.alerts import warn
from hierlearn.analysis.answers import marked
from hierlearn.analysis.statements import Statement
from hierlearn.arrays import Array, PandasSeries
from hierlearn.checks.completion import Completion, columns_behind
from hierlearn.errors import FormulaError
from hierlearn.model.effects import Effects
from hierlearn.model.model import Model
from hierlearn.model.prior_draws import prior_draws
from hierlearn.sampling.posterior import Posterior
from hierlearn.wrappers import Estimator, posterior_of

PRIOR_NUMBERS, PRIOR_DRAWS = 20_000_000, 200_000
FAR = 1e6  # in units of the response's SD
RARE = 1e-3
RULE_OF_THREE = 3  # none in n draws puts a probability under 3 / n, with 95% confidence

type NamedEffects = dict[str, tuple[Effects, int, int]]  # a group term, its column, and a level


def probability(model: Estimator | pd.DataFrame, statement: str) -> PandasSeries:
    """The probability of a statement about the parameters, and its Bayes factors.

    A statement about fixed effects is judged by the completed model, as `contrasts` are.

    Parameters
    ----------
    model : fitted estimator or DataFrame
        One of hierlearn's, a search over one, or draws such as ``contrasts(..., draws=True)``.
    statement : str
        Such as "Days > 10" or "0 < cond[b] < cond[c]". It names rows of `summary`, one group's
        departure, as in "Days|Subject[308]", or columns of the draws, whose parts are joined by
        a comma and a space. It may use ``+ - * / ^``, `abs`, `exp`, `log`, and `and` or `or`.

    Returns
    -------
    Series
        `posterior` and `prior` probabilities, and the Bayes factors `bf_vs_complement` and
        `bf_vs_unconstrained`. If no draw falls on one side, the Bayes factors are bounds, and
        `bound` is "lower" or "upper"; otherwise it is None. Where the prior probability would
        rest on an improper prior, or on one that the data set, it and the Bayes factors are NaN,
        as they are for a frame of draws.

    Examples
    --------
    >>> import hierlearn as hl
    >>> puzzles = hl.datasets.load_puzzles()
    >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0).fit(puzzles)
    >>> result = hl.probability(model, "shape[square] < 0")
    >>> round(result["prior"], 1), result["posterior"] > 0.9
    (0.5, True)
    """
    if isinstance(model, pd.DataFrame | pd.Series):
        return _of_draws(pd.DataFrame(model), statement)
    written = posterior_of(model)
    parsed = Statement(statement, _named(written, statement))
    completion = Completion.of(model, *columns_behind(written.model, parsed.names))
    fixed = {name for each in written.model.reported for name in each.coefficient_names}
    # Other parameters are those of the model as written, and may not be in the completed one.
    if fixed.isdisjoint(parsed.names):
        return marked(_of_fit(written, parsed), completion.superseded(lambda _: True))
    if {*parsed.names} & _lost(completion, statement):
        completion = replace(completion, amendments=())
    return marked(_of_fit(completion.posterior, parsed), completion)


def _named(posterior: Posterior, statement: str) -> dict[str, Array]:
    named = posterior.draws.named(posterior.model)
    for name, (effects, column, level) in _named_effects(posterior.model, str(statement)).items():
        named[name] = posterior.draws.effects[effects.number][column, level]
    return named


def _lost(completion: Completion, statement: str) -> set[str]:
    written, completed = (
        {*model.names, *_named_effects(model, statement)}
        for model in (completion.written.model, completion.model)
    )
    return written - completed


def _of_fit(posterior: Posterior, parsed: Statement) -> PandasSeries:
    statement = parsed.text
    named, levels = _named(posterior, statement), _named_effects(posterior.model, statement)
    after = float(parsed.holds(named).mean())
    count = min(PRIOR_DRAWS, PRIOR_NUMBERS // len(named))
    before = _prior_probability(posterior, parsed, count, levels)
    if before in (0, 1) and before == after:
        raise FormulaError(
            f"{statement!r} is {'always' if after else 'never'} true in the draws, both of the "
            "prior and of the posterior, so the data cannot be said to bear on it."
        )
    gain, loss = _off_the_ends(after, posterior.effective_draws), _off_the_ends(before, count)
    is_lower, is_upper = after == 1 or before == 0, after == 0 or before == 1
    return pd.Series(
        {
            "posterior": after,
            "prior": before,
            "bf_vs_complement": gain / (1 - gain) / (loss / (1 - loss)),
            "bf_vs_unconstrained": gain / loss,
            "bound": "lower" if is_lower else "upper" if is_upper else None,
        },
        dtype=object,
        name=statement,
    )


def _of_draws(draws: pd.DataFrame, statement: str) -> PandasSeries:
    labels = (", ".join(map(str, x)) if isinstance(x, tuple) else str(x) for x in draws.columns)
    named = dict(zip(labels, draws.to_numpy(float).T, strict=True))
    if numbers := [name for name in named if name.replace(".", "", 1).isdigit()]:
        # Otherwise the 0 of "9 > 0" could be a column or a number.
        name = draws.columns.name or "column"
        named = {f"{name}[{key}]" if key in numbers else key: x for key, x in named.items()}
    parsed = Statement(statement, named)
    for name in (name for name in parsed.names if np.isnan(named[name]).all()):
        raise FormulaError(f"{name!r} is not estimable, so it has no draws.")
    found = {"posterior": float(parsed.holds(named).mean())}
    unknown = dict.fromkeys(["prior", "bf_vs_complement", "bf_vs_unconstrained"], np.nan)
    return pd.Series(found | unknown | {"bound": None}, dtype=object, name=statement)


def _named_effects(model: Model, statement: str) -> NamedEffects:
    """The single groups' effects that a statement names."""
    return {
        name: (effects, column, level)
        for effects in model.effects
        for column, effect in enumerate(effects.names)
        if f"{effect}[" in statement
        for level, label in enumerate(effects.design.grouping.labels)
        if (name := f"{effect}[{label}]") in statement
    }


def _prior_probability(
    posterior: Posterior, statement: Statement, count: int, levels: NamedEffects
) -> float:
    """NaN, with a warning, where it would rest on an improper prior or one that the data set."""
    model = posterior.model

    def holds(**options: float) -> Array:
        draws = prior_draws(model, count, posterior.generator("prior"), **options)
        named = draws.named(model)
        for name, (effects, column, level) in levels.items():
            root = draws.root_of(effects)[column]
            rng = posterior.generator(f"level {effects.covariance_number} {level}")
            named[name] = (root * rng.standard_normal(root.shape)).sum(axis=0)
        return statement.holds(named)

    if model.specification.is_jzs:
        truths = holds(flat=-20.0)
        if np.array_equal(truths, holds(flat=20.0)):
            return float(truths.mean())
        reason = "Under the improper priors='jzs'"
        remedy = "Signs and orders have one; otherwise use the default priors"
    else:
        plain = float(holds().mean())
        if not model.is_centred_on_data:
            return plain
        # A prior that knew nothing of the data would put the mean far off, on either side.
        vague = float(np.mean([holds(shift=-FAR), holds(shift=FAR)]))
        # So far off, a ratio to the mean holds only for a few draws of heavy-tailed priors.
        if RARE < vague < 1 - RARE or abs(vague - plain) <= min(plain, 1 - plain) / 2:
            return vague
        reason = "As the default prior of the mean is centred on the data"
        remedy = "Use term_tests(model, intercept=...), or give 'Intercept' a prior of your own"
    warn(
        f"{reason}, {statement.text!r} has no prior probability and so no Bayes factor. {remedy}.",
    )
    return np.nan


def _off_the_ends(share: float, draws: float) -> float:
    margin = min(0.5, RULE_OF_THREE / draws)
    return margin if share == 0 else 1 - margin if share == 1 else share
