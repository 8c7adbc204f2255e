"""Normal probabilities in PyTensor, exact far into the tails."""

import math

import pytensor.tensor as pt

from hierlearn.arrays import Tensor
from hierlearn.engine.lowering import mark_primitive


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
