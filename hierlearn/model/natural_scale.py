"""A prior that is stated for a probability or a rate, as a distribution of its logit or log."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from pymc.distributions.transforms import Interval
from scipy import special

from hierlearn.constants import HALF_LOG_TWO_PI
from hierlearn.family import LOG, LOGIT, PROBIT, Link


class NaturalScale(NamedTuple):
    """A link's range, its function on numbers, and the log slope of its inverse."""

    link: Link
    highest: float
    forward: Callable[[Any], Any]
    log_slope: Callable[[Any], Any]


SCALES = {
    "log": NaturalScale(LOG, np.inf, np.log, lambda x: x),
    "logit": NaturalScale(LOGIT, 1, special.logit, lambda x: 2 * LOGIT.function(x) - x),
    "probit": NaturalScale(PROBIT, 1, special.ndtri, lambda x: -x * x / 2 - HALF_LOG_TWO_PI),
}

type Linked = tuple[str, float, float]  # a link's name, and the prior's bounds on its scale


def linked_variable(name: str, natural: Callable[..., Any], linked: Linked, **options: Any) -> Any:
    """A free variable whose inverse link follows the distribution that `natural` makes."""
    scale = SCALES[linked[0]]
    lower, upper = (bound if np.isfinite(bound) else None for bound in linked[1:])

    def log_density(value: Any) -> Any:
        return pm.logp(natural(), scale.link.inverse(value)) + scale.log_slope(value)

    def random(rng: np.random.Generator, size: Any) -> Any:
        return scale.forward(pm.draw(natural(size=size), random_seed=rng))

    bounds = None if lower is None and upper is None else Interval(lower, upper)
    start = float(
        np.clip(0.0, *np.add(linked[1:], np.array([1, -1]) * min(1, np.ptp(linked[1:]) / 2)))
    )
    return pm.CustomDist(
        name,
        logp=log_density,
        random=random,
        support_point=lambda variable, *_: 0 * variable + start,
        default_transform=bounds,
        **options,
    )
