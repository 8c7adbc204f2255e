"""Condition means, contrasts among them, and slopes."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from hierlearn.analysis.cells import Question, mean_draws, slope_draws
from hierlearn.analysis.contrast_weights import contrasted
from hierlearn.prediction.population import EffectsMode
from hierlearn.wrappers import Estimator, posterior_of

type Columns = str | Sequence[str]


def column_list(columns: Columns | None) -> list[str]:
    return [] if columns is None else [columns] if isinstance(columns, str) else list(columns)


def means(
    model: Estimator,
    by: Columns | None = None,
    data: Any = None,
    weights: Any = None,
    *,
    effects: EffectsMode | None = None,
    parameter: str | None = None,
    at: Mapping[str, Any] | None = None,
    level: float = 0.95,
    draws: bool = False,
) -> pd.DataFrame:
    """The mean response in each condition, in the response's units or as a probability.

    Other factors are averaged with equal weights, and other numbers held at their means, unless
    `data` gives the rows to average over.

    Parameters
    ----------
    model : fitted estimator
        One of hierlearn's, or a search over one.
    by : str or list of str, optional
        The columns whose levels are the conditions; by default there is one row, "overall".
    data : frame, optional
        Rows that describe a population. Each mean is over those of its condition. If a column of
        `by` is absent, or in `at`, all rows are set to each of its values in turn.
    weights : str or array of shape (n_rows,), optional
        A column of `data`, or a number for each of its rows: their shares of the population.
    effects : {"average", "typical", "fitted"}, optional
        The mean over the population of groups, which is the default, or that of a group whose
        effects are zero. With "fitted", groups named in `by` or `at`, and those nested or combined
        with them, have their own effects. So do those that `data` names, and with `data` that
        is the default.
    parameter : str, optional
        A column of `predict_parameters`, to report in place of the response.
    at : dict, optional
        A value, or a list of values, for any column.
    level : float, default 0.95
        The probability inside the central interval.
    draws : bool, default False
        Whether to return the draws instead, with a column for each condition.

    Returns
    -------
    DataFrame
        Indexed by condition: `mean`, `sd`, and the `lower` and `upper` ends of the interval.
        If an empty cell or a collinear design leaves some means to the priors alone, those are
        NaN, and a column `estimable` marks them.

    Examples
    --------
    >>> import hierlearn as hl
    >>> puzzles = hl.datasets.load_puzzles()
    >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0).fit(puzzles)
    >>> list(hl.means(model, "shape").index)
    ['round', 'square']
    """
    question = Question(
        posterior_of(model), column_list(by), effects, parameter, at or {}, data, weights
    )
    return mean_draws(question).report(level, draws, is_signed=False)


def contrasts(
    model: Estimator,
    by: Columns,
    within: Columns | None = None,
    interaction: bool = False,
    weights: Mapping[Any, Any] | None = None,
    ratio: bool = False,
    *,
    data: Any = None,
    data_weights: Any = None,
    effects: EffectsMode | None = None,
    parameter: str | None = None,
    at: Mapping[str, Any] | None = None,
    level: float = 0.95,
    draws: bool = False,
) -> pd.DataFrame:
    """Contrasts among `means`: by default each pair's difference, later level minus earlier.

    Parameters
    ----------
    model : fitted estimator
        One of hierlearn's, or a search over one.
    by : str or list of str
        The columns whose levels are the conditions.
    within : str or list of str, optional
        Repeats the contrasts for each of these columns' levels: the simple effects.
    interaction : bool, default False
        Differences of differences: how each pair's difference on the first column changes across
        each pair of levels of the other columns, those of `within` too if `by` is just one.
    weights : dict, optional
        A planned contrast, as a weight for each level (or tuple of levels) that has one:
        ``{"a": -1, "b": 0.5, "c": 0.5}``. For several, a dict of such dicts by name.
    ratio : bool, default False
        Ratios in place of differences. A planned contrast divides the weighted sum of its
        positive side by that of its negative one.
    data, data_weights : optional
        The rows to average over, and their weights, as in `means`.
    effects : {"average", "typical", "fitted"}, optional
        As in `means`.
    parameter : str, optional
        A column of `predict_parameters`, to report in place of the response.
    at : dict, optional
        A value, or a list of values, for any column.
    level : float, default 0.95
        The probability inside the central interval.
    draws : bool, default False
        Whether to return the draws instead, with a column for each contrast.

    Returns
    -------
    DataFrame
        Indexed by any `within` and by labels such as "b - a": `mean`, `sd`, `lower`, `upper` and
        `prob_positive`, the probability that it is above 0 or, for a ratio, above 1. Contrasts
        that are left to the priors alone are NaN, and a column `estimable` marks them.

    Examples
    --------
    >>> import hierlearn as hl
    >>> puzzles = hl.datasets.load_puzzles()
    >>> model = hl.HierarchicalNormal("RT ~ shape*color + (1|ID)", random_state=0).fit(puzzles)
    >>> list(hl.contrasts(model, "shape", within="color").index)
    [('color', 'square - round'), ('monochromatic', 'square - round')]
    """
    inner, outer = column_list(by), column_list(within)
    if interaction and len(inner) == 1:
        inner, outer = inner + outer, []
    posterior = posterior_of(model)
    question = Question(posterior, outer + inner, effects, parameter, at or {}, data, data_weights)
    found = contrasted(mean_draws(question), len(outer), interaction, weights, ratio)
    return found.report(level, draws, is_signed=True)


def slopes(
    model: Estimator,
    x: str,
    by: Columns | None = None,
    *,
    data: Any = None,
    weights: Any = None,
    effects: EffectsMode | None = None,
    parameter: str | None = None,
    at: Mapping[str, Any] | None = None,
    level: float = 0.95,
    draws: bool = False,
) -> pd.DataFrame:
    """The change in the mean response for a unit of x: the derivative of `means`.

    Where that varies with x, it is taken at the mean of x, at the values in `at`, or on average
    over the rows of `data`.

    Parameters
    ----------
    model : fitted estimator
        One of hierlearn's, or a search over one.
    x : str
        A numeric column.
    by : str or list of str, optional
        The columns for each of whose levels to give the slope; x may be one.
    data, weights : optional
        The rows to average over, and their weights, as in `means`.
    effects : {"average", "typical", "fitted"}, optional
        As in `means`.
    parameter : str, optional
        A column of `predict_parameters`, to report in place of the response.
    at : dict, optional
        A value, or a list of values, for any column.
    level : float, default 0.95
        The probability inside the central interval.
    draws : bool, default False
        Whether to return the draws instead, with a column for each slope.

    Returns
    -------
    DataFrame
        Indexed by condition: `mean`, `sd`, `lower`, `upper` and `prob_positive`.

    Examples
    --------
    >>> import hierlearn as hl
    >>> sleep = hl.datasets.load_sleepstudy()
    >>> model = hl.HierarchicalNormal("log(Reaction) ~ Days + (1|Subject)", random_state=0)
    >>> hl.slopes(model.fit(sleep), "Days")["mean"].round(-1).tolist()
    [10.0]
    """
    question = Question(
        posterior_of(model), column_list(by), effects, parameter, at or {}, data, weights
    )
    return slope_draws(question, x).report(level, draws, is_signed=True)
