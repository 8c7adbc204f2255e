"""Links and normal probabilities in PyTensor, exact far into the tails."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pytensor.tensor as pt

from hierlearn.arrays import Array
from hierlearn.engine.lowering import lower, mark_primitive
from hierlearn.engine.values import as_numbers, data

type Tensor = Any  # PyTensor's operators carry no usable annotations
type Tensors = Mapping[str, Tensor]


def log_ndtr(x: Tensor) -> Tensor:
    """log Phi(x)."""
    x = pt.as_tensor(x)
    # Each branch sees only its own side, so that neither can give a NaN gradient.
    left, right = pt.switch(x < 0, x, 0.0), pt.switch(x < 0, 0.0, x)
    below = pt.log(pt.erfcx(-left / math.sqrt(2)) / 2) - left**2 / 2
    above = pt.log1p(-pt.erfc(right / math.sqrt(2)) / 2)
    return mark_primitive(pt.switch(x < 0, below, above), "log_ndtr", x)


def log_ndtr_between(lower: Tensor, upper: Tensor) -> Tensor:
    """log(Phi(upper) - Phi(lower))."""
    mirrored = lower + upper > 0
    near = log_ndtr(pt.switch(mirrored, -lower, upper))
    far = log_ndtr(pt.switch(mirrored, -upper, lower))
    return mark_primitive(near + pt.log1mexp(far - near), "log_ndtr_between", lower, upper)


def _identity(x: Tensor) -> Tensor:
    return x


def _log_logistic(x: Tensor) -> Tensor:
    return -pt.softplus(-x)


@dataclass(frozen=True)
class Link:
    """Takes a linear predictor to its natural scale, or if `logged` to the log of that."""

    name: str
    function: Callable[[Tensor], Tensor]
    logged: bool = True

    def inverse(self, predictor: Tensor) -> Tensor:
        """The parameter on its natural scale."""
        result = self.function(predictor)
        return pt.exp(result) if self.logged else result

    def natural(self, values: Array) -> Array:
        """`inverse` on numbers."""
        x = pt.dscalar()
        return as_numbers(lower([self.inverse(x)], {x: data(values)})[0].item(), values.shape)

    def log_probabilities(self, predictor: Tensor) -> dict[str, Tensor]:
        """For a symmetric link to probabilities, the distribution of a success or failure."""
        return {"log_success": self.function(predictor), "log_failure": self.function(-predictor)}


IDENTITY = Link("identity", _identity, logged=False)
LOG = Link("log", _identity)
LOGIT = Link("logit", _log_logistic)
PROBIT = Link("probit", log_ndtr)
