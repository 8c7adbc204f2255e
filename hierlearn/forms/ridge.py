"""Straightens the ridge along which a scalar trades off against the other parameters.

A time's shift trades off against its intercept in milliseconds. The sampler sees the shift's logit,
in which that straight ridge is bent. So the other coordinates are moved with its natural value.
Without this, most fits of mildly skewed times do not converge.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hierlearn.arrays import Array
from hierlearn.engine.values import Operand, as_numbers, data, take
from hierlearn.forms.form import Form
from hierlearn.forms.optimisation import find_mode
from hierlearn.model.densities import constrain
from hierlearn.priors import Prior

NUDGE, REACH = 0.01, 0.25  # in steps
STRONG = 0.5  # the share of a scalar's curvature that the coefficients and effects can take up


@dataclass(frozen=True)
class Ridge:
    """Adds `slopes` times the change in one scalar's natural value. Its Jacobian is 1."""

    place: int
    prior: Prior
    origin: float
    slopes: Array

    @classmethod
    def find(cls, form: Form, centre: Array) -> Self | None:
        count, scalars = len(form.hyperparameters), form.model.scalars.values()
        places = [k for k, each in enumerate(form.hyperparameters) if each in scalars]
        if form.is_collapsed or not places:
            return None
        moves = np.eye(count, form.size)[places] * form.steps[places, None]
        gradients = form.guide.gradient(centre + NUDGE * np.stack([-moves, moves]))[1]
        bends = (gradients[0] - gradients[1]) / (2 * NUDGE)
        # The coefficients and effects have about unit curvature.
        with np.errstate(all="ignore"):
            shares = np.nan_to_num(
                (bends[:, count:] ** 2).sum(axis=1) / (bends * moves).sum(axis=1)
            )
        if not shares.max() > STRONG:
            return None
        place, ends = (
            places[shares.argmax()],
            centre + REACH * np.outer([-1, 1], moves[shares.argmax()]),
        )
        if not np.isfinite(form.guide.value(ends)).all():
            return None
        others = form.steps * (np.arange(count) != place)
        low, high = (find_mode(form.guide, end, others, 0.05, 100) for end in ends)
        prior = form.hyperparameters[place].prior
        free = np.array([low[place], centre[place], high[place]])
        below, origin, above = as_numbers(constrain(prior, data(free))[0], (3,))
        slopes = (high - low) / (above - below) * (np.arange(form.size) != place)
        return cls(place, prior, float(origin), slopes) if np.isfinite(slopes).all() else None

    @np.errstate(all="ignore")
    def narrows(self, points: Array) -> bool:
        """Whether it suits these draws. A natural value with a heavy tail flings them apart."""
        return bool(np.log(self.invert(points).var(axis=0) / points.var(axis=0)).sum() < 0)

    def apply(self, point: Operand) -> Operand:
        natural = constrain(self.prior, take(point, self.place))[0]
        return point + (natural - self.origin) * data(self.slopes)

    def invert(self, points: Array) -> Array:
        natural = as_numbers(
            constrain(self.prior, data(points[:, self.place]))[0], (len(points), 1)
        )
        return np.asarray(points - (natural - self.origin) * self.slopes)
