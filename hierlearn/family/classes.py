"""A response whose trials fall into classes, such as successes or ratings."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeGuard

import numpy as np

from hierlearn.arrays import Array, Arrays
from hierlearn.errors import HierlearnError
from hierlearn.family.response import Response


@dataclass(frozen=True)
class Classes(Response):
    """A response whose trials fall into classes, which are coded from 0.

    It gives its estimator `classes_` and `predict_proba`. `Binary`, `Counts` and `Ratings`
    extend it.

    Parameters
    ----------
    outcome : Outcome
        The formula's left side.

    Attributes
    ----------
    is_class : bool
        Whether a row is one trial, so that `predict` gives a class. True by default.

    Examples
    --------
    >>> from hierlearn.family import Classes, Ratings
    >>> issubclass(Ratings, Classes)
    True
    """

    is_class: ClassVar[bool] = True
    is_discrete: ClassVar[bool] = True

    @property
    def classes(self) -> Array:
        """The labels, sorted, which are the columns of `probabilities`."""
        raise NotImplementedError(f"{type(self).__name__} does not list its classes.")

    @property
    def success(self) -> Any:
        """The label that counts as a success, if there is one."""
        return None

    def _chances(self, distribution: Arrays, classes: int) -> Iterable[Array]:
        """For each class's code in turn, its probability in one trial: rows by draws."""
        chances = list(map(self._of_trials(distribution, 1).chances, range(classes)))
        if not np.allclose(sum(chances), 1):
            raise HierlearnError(
                f"The dist() of {type(self).__name__} gives one trial values other than 0 to "
                f"{classes - 1}, the codes of its classes. Name a distribution on those codes."
            )
        return chances

    def probabilities(self, distribution: Arrays) -> Array:
        """The probability of each class, averaged over the draws.

        Parameters
        ----------
        distribution : dict of ndarrays of shape (n_rows, n_draws)
            The parameters that the family states.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
        """
        chances = self._chances(distribution, len(self.classes))
        means = np.column_stack([each.mean(axis=1) for each in chances])
        return np.asarray(means[:, np.argsort(self.present(np.arange(len(self.classes))))])

    def likeliest(self, distribution: Arrays) -> Array:
        """The code of each row's likeliest class.

        Parameters
        ----------
        distribution : dict of ndarrays of shape (n_rows, n_draws)
            The parameters that the family states.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        chances = self._chances(distribution, len(self.classes))
        return np.asarray(np.argmax([each.mean(axis=1) for each in chances], axis=0))

    def on_mean_scale(self, values: Array) -> Array:
        """Values as the numbers that `mean` averages, such as ratings for their codes.

        Parameters
        ----------
        values : ndarray
            Coded as the `value` of `read`.

        Returns
        -------
        ndarray
        """
        return values

    def present(self, values: Array) -> Array:
        """Values as the response column would hold them, such as labels for codes.

        Parameters
        ----------
        values : ndarray of shape (n_rows,)
            Coded as the `value` of `read`.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return values

    def columns_for(self, values: Array, context: Arrays) -> dict[str, Any]:
        return {self.outcome.name: self.present(values)}


def is_class(response: Response) -> TypeGuard[Classes]:
    """Whether each row is one class, so that the estimator is a classifier."""
    return isinstance(response, Classes) and response.is_class


def success_of(response: Response) -> Any:
    """The label that counts as a success, if there is one."""
    return response.success if isinstance(response, Classes) else None


def presented(response: Response, values: Array) -> Array:
    """Coded values as the response column would hold them."""
    return response.present(values) if isinstance(response, Classes) else values
