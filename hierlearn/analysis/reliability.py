"""How much of the variety in people's observed effects is real."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hierlearn.analysis.answers import marked
from hierlearn.analysis.summaries import mean_and_interval
from hierlearn.arrays import Array, PandasSeries, row_chunks
from hierlearn.checks.amendments import Amendment
from hierlearn.checks.completion import Completion, columns_behind
from hierlearn.checks.missing_slopes import missing_terms
from hierlearn.design.formula import GroupTerm, term_label
from hierlearn.errors import DataError, check_choice
from hierlearn.forms.joint import Joint
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model
from hierlearn.model.reported import Parts, loadings
from hierlearn.parallel import on_one_blas_thread
from hierlearn.resolution.centring import Centred
from hierlearn.resolution.rows import ParameterRows
from hierlearn.wrappers import Estimator, posterior_of

DRAWS = 1000
NUDGE = 0.01


@on_one_blas_thread
def reliability(model: Estimator, term: str, group: str, *, level: float = 0.95) -> PandasSeries:
    """The share of the variance in people's observed effects that is true variance.

    An observed effect is what a person's own trials give, such as a difference of two means. Its
    error comes from trial noise, and from the items or other groups that the person happened to
    meet. People's reliabilities are averaged. Differences that the fixed terms explain count as
    neither.

    Parameters
    ----------
    model : fitted estimator
        One of hierlearn's, or a search over one. It gets the slope if it lacks it.
    term : str
        A `term` of `group_effects`, such as "cond[b]" or "familiarity.Intercept", or a factor of
        two levels, such as "cond".
    group : str
        The grouping factor, such as "subject".
    level : float, default 0.95
        The probability inside the central interval.

    Returns
    -------
    Series
        `mean`, `sd`, `lower` and `upper`.

    Examples
    --------
    >>> import hierlearn as hl
    >>> sleep = hl.datasets.load_sleepstudy()
    >>> model = hl.HierarchicalNormal("Reaction ~ Days + (Days|Subject)", random_state=0).fit(sleep)
    >>> bool(0.8 < hl.reliability(model, "Days", "Subject")["mean"] < 0.9)
    True
    """
    effects = posterior_of(model).model.effects
    check_choice("group", group, dict.fromkeys(each.design.grouping.name for each in effects))
    varied = columns_behind(posterior_of(model).model, [term])[0]
    completion = _with_slope(Completion.of(model, varied, individuals=group), term, group)
    built, draws = completion.model, completion.posterior.draws.thinned(DRAWS)
    weights = _weights(built, term, group)
    true = sum((row**2).sum(axis=0) for row in loadings(weights, draws.roots).values())
    true = true / built.rescaled(draws.coefficients).get(next(iter(weights)).predictor.name, 1) ** 2
    own, met = _errors(built, draws, weights, term)
    # One person who hardly varies has a huge error, which must not stand for everyone's.
    certainty = (true[:, None] + own) ** -2
    met = met - np.average(met, axis=1, weights=certainty, keepdims=True)
    shared = np.average(met**2, axis=1, weights=certainty, keepdims=True)
    shares = (true[:, None] / (true[:, None] + own + shared)).mean(axis=1)
    answer = pd.Series(
        {key: x[0] for key, x in mean_and_interval(shares[None], level).items()}, name=term
    )
    return marked(answer, completion)


def _with_slope(completion: Completion, term: str, group: str) -> Completion:
    """If the formula lacks the slope in question, it joins the group's intercept."""
    model = completion.written.model
    is_missing = not (completion.is_as_written or term in _options(model, term, group))
    if not (is_missing and (found := _slope(model, term, group))):
        _weights(model, term, group)  # refuses a wrong name before any fit
        return completion
    slope, needless = found
    completion = completion.superseded(lambda each: each.group in needless)
    return replace(completion, amendments=(*completion.amendments, slope))


def _slope(model: Model, term: str, group: str) -> tuple[Amendment, list[GroupTerm]] | None:
    """The slope of a fixed term, and the group terms by which a check would add it."""
    for predictor in model.main_predictors:
        rows = ParameterRows.of(model, predictor)
        coding, groups = rows.design.fixed, rows.design.formula.groups
        home = next((x for x in groups if term_label(x.factors) == group and () in x.terms), None)
        for atom in coding.atoms if home else ():
            names = [predictor.coefficient_names[place] for place in coding.spans[atom.term]]
            if term not in (predictor.parameter.full_name(atom.label), *names):
                continue
            lacking = [x.group for x in missing_terms(rows, [atom], []) if x.grouping.name == group]
            if home and lacking:
                joined = replace(home, terms=(*home.terms, atom.variables))
                return Amendment(predictor.name, group=joined, replaces=home), lacking
    return None


def _weights(model: Model, term: str, group: str) -> Parts:
    options = _options(model, term, group)
    check_choice(f"A term that varies by {group}", term, options)
    return options[term]


def _options(model: Model, term: str, group: str) -> dict[str, Parts]:
    """By the name of each effect that varies over the group, its weights."""
    options: dict[str, Parts] = {}
    for predictor in model.reported:
        for effects, parts in predictor.groups.items():
            if effects.design.grouping.name != group:
                continue
            coding, full_name = effects.design.coding, predictor.parameter.full_name
            found = dict(zip(map(full_name, coding.names), np.eye(len(coding)), strict=True))
            for atom in coding.atoms:
                label = full_name(term_label(atom.variables))
                if len(atom.span) == 1 and label == term and label not in found:
                    rows = ParameterRows.of(model, predictor.host)
                    slopes = rows.matrices.slopes[effects.place]
                    centred = Centred.of(coding, slopes, rows.scope, rows.shares)
                    found[label] = centred.from_reported[atom.span.start]
            for name, row in found.items():
                options[name] = {part: row @ matrix for part, matrix in parts.items()}
    return options


def _errors(model: Model, draws: Draws, weights: Parts, term: str) -> tuple[Array, Array]:
    """Draws by levels: the variance from trial noise, and the error from other groups' effects.

    Both come from the curvature of each level's likelihood.
    """
    joint, labels = Joint(model), next(iter(weights)).design.grouping.labels
    grouping = next(iter(weights)).design.grouping.name
    own = [e for e in model.effects if e.design.grouping.name == grouping]
    if any(effects.design.grouping.labels != labels for effects in weights):
        raise DataError(f"The parts of {term} know different levels. Fit with correlated=True.")
    own = [effects for effects in own if effects.design.grouping.labels == labels]
    places = joint.bounds[1] + np.vstack([effects.positions for effects in own])
    steps, points = joint.steps[places[:, 0]], joint.points_of(draws)
    wanted = steps * np.concatenate([weights.get(e, 0 * e.sizes) @ e.basis for e in own])
    others = np.arange(points.shape[1]) >= joint.bounds[1]
    others[places] = False

    def changes(chunk: Array, move: Array) -> Array:
        """Draws by levels by effects."""
        change = joint.gradients(chunk - NUDGE * move) - joint.gradients(chunk + NUDGE * move)
        return np.asarray(change[:, places.T] * steps / (2 * NUDGE))

    information, sizes, pulls = np.zeros((len(labels), len(places), len(places))), [], []
    for rows in row_chunks(draws.count, len(places) * points.shape[1]):
        moves = (np.isin(np.arange(len(others)), row) * joint.steps for row in places)
        each = np.stack([changes(points[rows], move) for move in moves], axis=-1)
        information = information + each.sum(axis=0) / draws.count
        sizes.append(np.einsum("slaa->s", each))
        pulls.append(changes(points[rows], points[rows] * others))
    inverse = np.linalg.pinv(information, rcond=1e-9, hermitian=True)
    scores = inverse @ wanted
    errors = np.einsum("lab,lb->la", information, scores) - wanted
    # A level without both conditions has no observed effect.
    seen = (np.abs(errors).max(axis=1) < 1e-4 * np.abs(wanted).max()) & (scores @ wanted > 0)
    if seen.sum() < 2:
        raise DataError(f"No level of {grouping!r} has the trials to give its own {term}.")
    relative = np.concatenate(sizes) / np.concatenate(sizes).mean()
    met = np.einsum("la,sla->sl", scores[seen], np.concatenate(pulls)[:, seen])
    return scores[seen] @ wanted / relative[:, None], met / relative[:, None]
