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
    """log Phi(x), the log of the normal distribution function, exact far into the tails.

    Parameters
    ----------
    x : tensor
        Standard normal deviates.

    Returns
    -------
    tensor
        Of the same shape.

    Examples
    --------
    >>> import pytensor.tensor as pt
    >>> from hierlearn.family import log_ndtr
    >>> log_ndtr(pt.dvector("x")).ndim
    1
    """
    x = pt.as_tensor(x)
    # Each branch sees only its own side, so that neither can give a NaN gradient.
    left, right = pt.switch(x < 0, x, 0.0), pt.switch(x < 0, 0.0, x)
    below = pt.log(pt.erfcx(-left / math.sqrt(2)) / 2) - left**2 / 2
    above = pt.log1p(-pt.erfc(right / math.sqrt(2)) / 2)
    return mark_primitive(pt.switch(x < 0, below, above), "log_ndtr", x)


def log_ndtr_between(lower: Tensor, upper: Tensor) -> Tensor:
    """log(Phi(upper) - Phi(lower)), exact far into the tails.

    Parameters
    ----------
    lower, upper : tensor
        Standard normal deviates, with lower < upper.

    Returns
    -------
    tensor
        Of their broadcast shape.

    Examples
    --------
    >>> import pytensor.tensor as pt
    >>> from hierlearn.family import log_ndtr_between
    >>> strength = pt.dvector("strength")
    >>> log_ndtr_between(-1 - strength, 1 - strength).ndim
    1
    """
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
    """Takes a linear predictor to its parameter's natural scale.

    `IDENTITY`, `LOG`, `LOGIT` and `PROBIT` are ready made.

    Parameters
    ----------
    name : str
        The scale of the linear predictor, for labels and messages.
    function : callable
        The inverse link, or its log, from tensor to tensor.
    logged : bool, default True
        Whether `function` gives the log, which keeps small probabilities exact.

    Examples
    --------
    >>> import numpy as np
    >>> from hierlearn.family import Link
    >>> Link("sqrt", lambda x: x**2, logged=False).natural(np.array([2.0, 3.0])).tolist()
    [4.0, 9.0]
    """

    name: str
    function: Callable[[Tensor], Tensor]
    logged: bool = True

    def inverse(self, predictor: Tensor) -> Tensor:
        """The parameter on its natural scale.

        Parameters
        ----------
        predictor : tensor
            The linear predictor.

        Returns
        -------
        tensor
        """
        result = self.function(predictor)
        return pt.exp(result) if self.logged else result

    def natural(self, values: Array) -> Array:
        """`inverse` on numbers.

        Parameters
        ----------
        values : ndarray
            Values of the linear predictor.

        Returns
        -------
        ndarray
            Of the same shape.
        """
        x = pt.dscalar()
        return as_numbers(lower([self.inverse(x)], {x: data(values)})[0].item(), values.shape)

    def log_probabilities(self, predictor: Tensor) -> dict[str, Tensor]:
        """For a symmetric link to probabilities, the distribution of a success or failure.

        Parameters
        ----------
        predictor : tensor
            The linear predictor.

        Returns
        -------
        dict of tensors
            `log_success` and `log_failure`, as `Binary` and `Counts` read them.
        """
        return {"log_success": self.function(predictor), "log_failure": self.function(-predictor)}


IDENTITY = Link("identity", _identity, logged=False)
LOG = Link("log", _identity)
LOGIT = Link("logit", _log_logistic)
PROBIT = Link("probit", log_ndtr)
