"""A positive parameter that the user may give a formula."""

import math
from dataclasses import dataclass, replace

from hierlearn.arrays import Tensor, Tensors
from hierlearn.family.base import Parameter
from hierlearn.family.links import LOG
from hierlearn.priors import DefaultPriors, Prior, linked

# Two conditions then differ by a factor under 1.5 with probability one half.
PRIOR_UNIT = 0.4


@dataclass(frozen=True)
class Positive:
    """One number under its plain name or, given a formula, a linear predictor for its log.

    Parameters
    ----------
    name : str
        Such as "sigma".
    formula : str or None
        A right side, such as ``"~ task"``.

    Examples
    --------
    >>> from hierlearn.family import Positive
    >>> [parameter.name for parameter in Positive("sigma", "~ task").parameters(100)]
    ['sigma']
    """

    name: str
    formula: str | None

    def parameters(self, typical: float, prior: Prior | None = None) -> list[Parameter]:
        """Its part of `Family.parameters`.

        Its grand mean has this `prior` on the natural scale, or else a wide one around `typical`.
        """
        if self.formula is None:
            return []
        priors = DefaultPriors.around(guess := math.log(typical), 1.0, PRIOR_UNIT)
        if prior is not None:
            priors = replace(priors, mean=linked(prior, LOG.name))
        return [Parameter(self.name, priors, LOG, self.formula, guess=guess)]

    def scalars(self, prior: Prior) -> dict[str, Prior]:
        """Its part of `Family.scalars`."""
        return {self.name: prior} if self.formula is None else {}

    def value(self, p: Tensors) -> Tensor:
        """On its natural scale."""
        return p[self.name] if self.formula is None else LOG.inverse(p[self.name])
