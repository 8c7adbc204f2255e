"""How much of the variety in people's observed effects is real."""

from typing import Any

import numpy as np
import pandas as pd

from hierlearn.analysis.summaries import mean_and_interval
from hierlearn.arrays import Array, row_chunks
from hierlearn.design.formula import term_label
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
def reliability(
    model: Estimator, term: str, group: str, *, level: float = 0.95
) -> "pd.Series[Any]":
    """The share of the variance in people's observed effects that is true variance.

    An observed effect is what a person's own trials give, such as a difference of two means. Its
    error comes from trial noise, and from the items or other groups that the person happened to
    meet. Differences that the fixed terms explain count as neither.

    Parameters
    ----------
    model : fitted estimator
        One of hierlearn's, or a search over one. It needs that effect for the group.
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
    >>> round(hl.reliability(model, "Days", "Subject")["mean"], 1).item()
    0.8
    """
    posterior = posterior_of(model)
    built, draws = posterior.model, posterior.draws.thinned(DRAWS)
    check_choice("group", group, dict.fromkeys(e.design.grouping.name for e in built.effects))
    weights = _weights(built, term, group)
    true = sum((row**2).sum(axis=0) for row in loadings(weights, draws.roots).values())
    shares = true / (true + _error_variance(built, draws, weights, term))
    return pd.Series(
        {key: x[0] for key, x in mean_and_interval(shares[None], level).items()}, name=term
    )


def _weights(model: Model, term: str, group: str) -> Parts:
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
                    rows = ParameterRows.learn(
                        model.training, predictor.host.parameter, model.layout
                    )
                    slopes = rows.matrices.slopes[effects.place]
                    centred = Centred.of(coding, slopes, rows.scope, rows.shares)
                    found[label] = centred.from_reported[atom.span.start]
            for name, row in found.items():
                options[name] = {part: row @ matrix for part, matrix in parts.items()}
    check_choice(f"A term that varies by {group}", term, options)
    return options[term]


def _error_variance(model: Model, draws: Draws, weights: Parts, term: str) -> Array:
    """For each draw, its mean over the levels, from the curvature of each one's likelihood."""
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
    return np.asarray((scores[seen] @ wanted).mean() / relative + met.var(axis=1) / relative**2)
