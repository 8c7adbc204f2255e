"""Condition means, contrasts among them, and slopes."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from hierlearn.analysis.answers import marked
from hierlearn.analysis.cells import Question, mean_draws, slope_draws
from hierlearn.analysis.contrast_weights import contrasted
from hierlearn.analysis.grid import Grid
from hierlearn.checks.completion import Completion
from hierlearn.checks.missing_slopes import groupings_of
from hierlearn.design.formula import columns_of
from hierlearn.design.frames import column_names
from hierlearn.model.model import Model
from hierlearn.prediction.population import EffectsMode
from hierlearn.wrappers import Estimator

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
    `data` gives the rows to average over. Where the data show variation that the formula lacks,
    the answer comes from the completed model, and ``attrs["added"]`` lists what that has.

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
        NaN, and a column `estimable` marks them. If a check fails that the completed model cannot
        mend, a column `reliable` is False.

    Examples
    --------
    >>> import hierlearn as hl
    >>> puzzles = hl.datasets.load_puzzles()
    >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0).fit(puzzles)
    >>> list(hl.means(model, "shape").index)
    ['round', 'square']
    """
    completion = Completion.of(
        model, (), [*column_list(by), *(at or ())], of_means=parameter is None
    )
    question = _question(completion, column_list(by), effects, parameter, at, data, weights)
    table = mean_draws(question).report(level, draws, is_signed=False)
    return _marked(table, completion, question, False, draws)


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
    completion = Completion.of(model, inner, [*outer, *(at or ())], of_means=parameter is None)
    question = _question(completion, outer + inner, effects, parameter, at, data, data_weights)
    found = contrasted(mean_draws(question), len(outer), interaction, weights, ratio)
    return _marked(found.report(level, draws, is_signed=True), completion, question, True, draws)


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
        Indexed by condition: `mean`, `sd`, `lower`, `upper` and `prob_positive`. If the slope
        between the levels of a grouping differs from that within them, these give the one within,
        and columns such as `between_subject` give the other.

    Examples
    --------
    >>> import hierlearn as hl
    >>> sleep = hl.datasets.load_sleepstudy()
    >>> model = hl.HierarchicalNormal("log(Reaction) ~ Days + (1|Subject)", random_state=0)
    >>> hl.slopes(model.fit(sleep), "Days")["mean"].round(-1).tolist()
    [10.0]
    """
    completion = Completion.of(
        model, [x], [*column_list(by), *(at or ())], of_means=parameter is None
    )
    question = _question(completion, column_list(by), effects, parameter, at, data, weights)
    within = slope_draws(question, x)
    table = within.report(level, draws, is_signed=True)
    for added in () if draws else completion.columns:
        if (rate := added.rate(question.posterior.model.training.table, x)) is not None:
            between = within.plus(slope_draws(question, added.name), rate).report(
                level, False, False
            )
            names = [f"between_{added.group}{end}" for end in ("", "_lower", "_upper")]
            table[names] = between[["mean", "lower", "upper"]]
    return _marked(table, completion, question, True, draws)


def _question(
    completion: Completion,
    by: list[str],
    effects: EffectsMode | None,
    parameter: str | None,
    at: Mapping[str, Any] | None,
    data: Any,
    weights: Any,
) -> Question:
    # The user's mistakes must not wait for a fit, nor be told of columns that it adds.
    if data is None and completion.amendments:
        Grid(completion.written.model, by, at or {}, effects == "fitted")
    return Question(
        completion.posterior, by, effects, parameter, at or {}, data, weights, completion.columns
    )


def _about_named_groups(model: Model, data: Any) -> str | None:
    names = {*column_names(data)}
    named = [x.name for x in groupings_of(model) if {*columns_of(x.factors)} <= names]
    if not named:
        return None
    return (
        f"This is about the levels of {' and '.join(named)} that data names, and no others. For "
        'the population that they come from, pass effects="average".'
    )


def _marked(
    table: pd.DataFrame,
    completion: Completion,
    question: Question,
    is_effect: bool,
    as_draws: bool,
) -> pd.DataFrame:

    remarks = [completion.model.family.remark(question.parameter)]
    if is_effect and question.data is not None and question.effects is None:
        remarks.append(_about_named_groups(completion.written.model, question.data))
    table = marked(table, completion, remarks)
    if not (table.attrs["reliable"] or as_draws):
        table["reliable"] = False
    return table
