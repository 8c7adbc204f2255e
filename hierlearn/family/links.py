"""Links between a linear predictor and its parameter's natural scale."""

from collections.abc import Callable
from dataclasses import dataclass

import pytensor.tensor as pt

from hierlearn.arrays import Array, Tensor
from hierlearn.engine.lowering import lower
from hierlearn.engine.values import as_numbers, data
from hierlearn.family.functions import log_ndtr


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
