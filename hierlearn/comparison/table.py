"""compare(): several models by several methods, in one table."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from sklearn.base import clone

from hierlearn.alerts import warn
from hierlearn.analysis.printing import NotedTable, with_remarks
from hierlearn.checks.findings import ModelWarning
from hierlearn.comparison import criteria
from hierlearn.comparison.alignment import align
from hierlearn.comparison.matching import Matched
from hierlearn.comparison.prior_checks import check_centred, check_proper
from hierlearn.comparison.results import Elpd, bayes_factor_columns
from hierlearn.comparison.shared_omissions import between_groups, shared_omission
from hierlearn.comparison.stacking import stacking_weights
from hierlearn.design.frames import as_frame
from hierlearn.errors import ComparisonError, check_choice
from hierlearn.evidence.marginal import marginal_likelihood
from hierlearn.parallel import run_jobs
from hierlearn.sampling.posterior import Posterior
from hierlearn.wrappers import Estimator, posterior_of, unwrapped

type Models = Mapping[Any, Estimator] | Sequence[Estimator]

POINTWISE = ("loo", "waic", "kfold")
METHODS = (*POINTWISE, "dic", "bayes_factor")


def compare(
    models: Models,
    method: str | Sequence[str] = "loo",
    data: Any = None,
    by: Any = None,
    cv: Any = None,
    *,
    max_refits: int = criteria.MOST_REFITS,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Compare models of the same observations, best first by the first method.

    Parameters
    ----------
    models : dict or list of estimators
        Fitted, unless `data` is given. Those in a list are named by what tells them apart.
    method : str or list of str, default "loo"
        Any of "loo", "waic", "kfold", "dic" and "bayes_factor".
    data : frame, optional
        Clones of the models are fitted to it first, all on the rows that none of them drops.
    by : str or list of str, optional
        The columns whose groups "loo" and "kfold" hold out whole.
    cv : int or scikit-learn splitter, optional
        The folds for "kfold"; ten shuffled ones by default.
    max_refits : int, default 50
        The most units of one model that "loo" may refit.
    n_jobs : int, optional
        Fits and refits to run at once, through joblib.

    Returns
    -------
    DataFrame
        For "loo", and likewise "waic" and "kfold": `elpd_loo_diff` against the best model,
        `elpd_loo_diff_se`, `elpd_loo` and `p_loo`; for the first of the three, `stacking_weight`.
        For "dic": `dic` and `p_dic`. For "bayes_factor": `log_bf` against the best model,
        `probability` at equal prior odds, `log_ml` and `log_ml_se`. For each method a
        column such as `loo_reliable`, and `reliable` if all are true. The name of the columns,
        and `attrs`, state the held-out unit and any Jacobian.

    Examples
    --------
    >>> import hierlearn as hl
    >>> models = {
    ...     "pooled": hl.HierarchicalNormal("RT ~ shape", random_state=0),
    ...     "people": hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0),
    ... }
    >>> list(hl.compare(models, ["loo", "bayes_factor"], data=hl.datasets.load_puzzles()).index)
    ['people', 'pooled']
    """
    methods = list(dict.fromkeys([method] if isinstance(method, str) else method))
    _check_methods(methods, by, cv)
    named, notes = _named(models), []
    if data is not None:
        clones = [clone(model) for model in named.values()]
        shared, left_out = _shared_rows(clones, data)
        if left_out:
            notes.append(f"{left_out:,} incomplete rows left out of every model")
            warn(f"The models need different columns, so compare has {notes[0]}.")
        jobs = [(model, shared) for model in clones]
        fits = run_jobs(_fitted, jobs, "Fitting", None, n_jobs)
        named = dict(zip(named, fits, strict=True))
    posteriors = {name: posterior_of(model) for name, model in named.items()}
    orders = align({name: posterior.model for name, posterior in posteriors.items()})
    if "bayes_factor" in methods:
        check_proper([posterior.model for posterior in posteriors.values()])
        check_centred({name: posterior.model for name, posterior in posteriors.items()})
    matched = Matched(posteriors, orders, by, data) if {*methods} & {*POINTWISE} else None
    if omission := shared_omission(list(posteriors.values())):
        warn(omission, ModelWarning)
    columns: dict[str, Any] = {}
    reliable = pd.DataFrame()
    for each in methods:
        if each in POINTWISE:
            assert matched is not None
            results: list[Any] = matched.evaluate(each, cv, max_refits, n_jobs)
            columns |= _pointwise_columns(each, results, "stacking_weight" not in columns)
        elif each == "dic":
            results = list(map(criteria.dic, posteriors.values()))
            columns |= {
                "dic": [result.value for result in results],
                "p_dic": [result.p for result in results],
            }
        else:
            each_fit = [(posterior,) for posterior in posteriors.values()]
            results = run_jobs(marginal_likelihood, each_fit, "Bridge sampling", None, n_jobs)
            columns |= bayes_factor_columns(results)
        for name, result in zip(named, results, strict=True):
            result.warn(f"{each} for {name!r}")
        is_misled = bool(omission) and each == "bayes_factor"
        reliable[f"{each}_reliable"] = [result.reliable and not is_misled for result in results]
    columns |= reliable.assign(reliable=reliable.all(axis=1)).to_dict("list")  # type: ignore[arg-type]
    table: pd.DataFrame = NotedTable(columns, index=pd.Index(list(named), tupleize_cols=False))
    table = table.sort_values(table.columns[0], ascending=methods[0] == "dic", kind="stable")
    table = _annotated(table, list(posteriors.values()), matched.unit if matched else None, notes)
    is_by_rows = matched is not None and by is None and cv is None
    blind_spot = between_groups([x.model for x in posteriors.values()]) if is_by_rows else None
    return with_remarks(table, list(filter(None, [omission, blind_spot])))


def _fitted(model: Estimator, data: Any) -> Estimator:
    return model.fit(data)


def _shared_rows(models: list[Estimator], data: Any) -> tuple[Any, int]:
    """The data, with no response in any row that some model drops but another would keep."""
    if all(model.missing != "drop" for model in models):
        return data, 0
    trainings = [model.definition.read(data) for model in models]
    kept = [set(training.source.index) for training in trainings]
    shared = set.intersection(*kept)
    if all(rows == shared for rows in kept):
        return data, 0
    # The rows stay in place, for the sake of given folds and of a series' first trial.
    frame = as_frame(data)
    for name in {training.family.response.outcome.name for training in trainings}:
        frame[name] = frame[name].where(frame.index.isin(shared))
    for model in models:
        model.set_params(missing="drop")
    offered = max(len(training.source) + training.dropped for training in trainings)
    return frame, offered - len(shared)


def _check_methods(methods: list[str], by: Any, cv: Any) -> None:
    for each in methods or [""]:
        check_choice("method", each, METHODS)
    if by is not None and ({*methods} & {"waic", "dic"} or not {*methods} & {"loo", "kfold"}):
        raise ComparisonError("Only 'loo' and 'kfold' can hold out groups; drop by= or use them.")
    if cv is not None and "kfold" not in methods:
        raise ComparisonError("cv= is for method='kfold'.")


def _named(models: Models) -> dict[Any, Estimator]:
    given = list(models.values()) if isinstance(models, Mapping) else models
    if not (
        isinstance(given, Sequence) and given and all(hasattr(model, "fit") for model in given)
    ):
        raise ComparisonError("compare() takes a dict or a list of hierlearn estimators.")
    if isinstance(models, Mapping):
        return {name: unwrapped(model) for name, model in models.items()}
    models = list(map(unwrapped, models))
    names = []
    for model in models:
        rivals = [vars(other) for other in models if other.formula == model.formula]
        options = model.get_params()
        telling = [
            k
            for k in options
            if any(repr(r.get(k, options[k])) != repr(options[k]) for r in rivals)
        ]
        kinds = {type(other) for other in models if other.formula == model.formula}
        kind = [type(model).__name__] * (len(kinds) > 1)
        names.append(", ".join([*kind, model.formula, *(f"{k}={options[k]!r}" for k in telling)]))
    counts = Counter(names)
    return {
        name if counts[name] == 1 else f"{name} #{place + 1}": model
        for place, (name, model) in enumerate(zip(names, models, strict=True))
    }


def _pointwise_columns(method: str, results: list[Elpd], stack: bool) -> dict[str, Any]:
    best = max(results, key=lambda result: result.elpd)
    columns = {
        f"elpd_{method}_diff": [result.elpd - best.elpd for result in results],
        f"elpd_{method}_diff_se": [result.error_against(best) for result in results],
        f"elpd_{method}": [result.elpd for result in results],
        f"p_{method}": [result.p for result in results],
    }
    return columns | {"stacking_weight": stacking_weights(results)} if stack else columns


def _annotated(
    table: pd.DataFrame, posteriors: list[Posterior], unit: str | None, notes: list[str]
) -> pd.DataFrame:
    responses = [posterior.model.family.response for posterior in posteriors]
    notes = [f"held out: {unit}"] * bool(unit) + notes
    if any(response.outcome.is_logged for response in responses):
        notes.append(f"Jacobian applied: densities of {responses[0].outcome.name}")
    table.attrs = {"unit": unit, "notes": notes}
    return table.rename_axis(columns="; ".join(notes) or None)
