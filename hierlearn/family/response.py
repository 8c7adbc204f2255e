"""What every kind of response can do."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd

from hierlearn.arrays import Array, Arrays, Tensor, Tensors
from hierlearn.design.expressions import Scope
from hierlearn.design.syntax import column
from hierlearn.family.mixture import Mixture
from hierlearn.family.outcome import Outcome
from hierlearn.family.random_variables import log_probability


def shortcut[Method: Callable[..., Any]](method: Method) -> Method:
    """Marks a method that holds only for its own class's `dist`. Under another it is skipped."""

    @wraps(method)
    def guarded(self: Any, *arguments: Any, **options: Any) -> Any:
        name = method.__name__
        owner: Any = next(kind for kind in type(self).__mro__ if vars(kind).get(name) is guarded)
        if type(self).dist is owner.dist:
            return method(self, *arguments, **options)
        return getattr(super(owner, self), name)(*arguments, **options)

    return cast(Method, guarded)


@dataclass(frozen=True)
class Response:
    """One or more columns that follow a PyMC distribution.

    A subclass sets `measure` and names the distribution in `dist`, from which the density,
    means, quantiles and draws follow. For a distribution that PyMC lacks, it overrides
    `log_density`, `mean`, `quantile` and `draw` instead.

    Parameters
    ----------
    outcome : Outcome
        The formula's left side.

    Attributes
    ----------
    measure : str
        What is observed. Only responses of the same measure can be compared.
    is_discrete : bool
        Whether its values are whole numbers or classes. False by default.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> import pymc as pm
    >>> from hierlearn.family import Response
    >>> @dataclass(frozen=True)
    ... class Events(Response):
    ...     measure = "a count of events"
    ...
    ...     def dist(self, distribution, data):
    ...         return pm.Poisson.dist(distribution["rate"])
    """

    outcome: Outcome

    is_discrete: ClassVar[bool] = False
    measure: ClassVar[str]

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that `read` reads. By default, those of the formula's left side."""
        return self.outcome.node.columns

    @property
    def context_columns(self) -> tuple[str, ...]:
        """The names of the columns that `context` reads. Empty by default."""
        return ()

    @property
    def has_log_scale(self) -> bool:
        """Whether its mean is an exponential, which heavy-tailed group SDs could make infinite."""
        return self.outcome.is_logged

    def context(self, table: pd.DataFrame) -> dict[str, Array]:
        """What is known about each row before its response is.

        Parameters
        ----------
        table : DataFrame
            Rows with `context_columns`.

        Returns
        -------
        dict of ndarrays of shape (n_rows,)
            At least `trials`, the number of observations that a row holds: by default 1.
        """
        return {"trials": np.ones(len(table))}

    def read(self, table: pd.DataFrame) -> dict[str, Array]:
        """The response as numbers.

        Parameters
        ----------
        table : DataFrame
            Rows with the response column.

        Returns
        -------
        dict of ndarrays of shape (n_rows,)
            At least `value`, which `score` holds against the prediction.
        """
        self.outcome.require((), "a plain column")
        return {"value": Scope(table).vector(column(self.outcome.name))}

    def masses(self, table: pd.DataFrame) -> Array:
        """Which rows have a probability for their likelihood, and not a density.

        Only a density changes with the column's unit, so compared models must agree on this.

        Parameters
        ----------
        table : DataFrame
            Rows with `columns`.

        Returns
        -------
        ndarray of bool, of shape (n_rows,)
            By default all rows if it `is_discrete`, and otherwise none.
        """
        return np.full(len(table), self.is_discrete)

    def dist(self, distribution: Tensors, data: Tensors) -> Tensor:
        """The PyMC distribution.

        Parameters
        ----------
        distribution : dict of tensors
            The parameters that the family states.
        data : dict of tensors
            At least what `context` gave.

        Returns
        -------
        tensor
            As from ``pm.Poisson.dist(distribution["rate"])``. Intervals need it to have a CDF.
        """
        raise NotImplementedError(f"{type(self).__name__} names no PyMC distribution in dist().")

    def log_density(self, distribution: Tensors, data: Tensors) -> Tensor:
        """The log density of each observation, on the scale of the response column.

        Parameters
        ----------
        distribution : dict of tensors
            The parameters that the family states.
        data : dict of tensors
            At least what `read` and `context` gave.

        Returns
        -------
        tensor
        """
        return log_probability(self.dist(distribution, data), data["value"])

    def mean(self, distribution: Arrays) -> Array:
        """The mean of one trial under each draw, in the response's units.

        Parameters
        ----------
        distribution : dict of ndarrays of shape (n_rows, n_draws)
            The parameters that the family states.

        Returns
        -------
        ndarray of shape (n_rows, n_draws)
        """
        return self._of_trials(distribution, 1).means()

    def _of_trials(self, distribution: Arrays, trials: float) -> Mixture:
        rows = len(next(iter(distribution.values())))
        return Mixture(self.dist, distribution, {"trials": np.full(rows, float(trials))})

    def variance(self, distribution: Arrays, context: Arrays) -> Array:
        """The variance of a row under each draw; by default estimated from random values.

        Parameters
        ----------
        distribution : dict of ndarrays of shape (n_rows, n_draws)
            The parameters that the family states.
        context : dict of ndarrays of shape (n_rows,)
            What the method `context` gave.

        Returns
        -------
        ndarray of shape (n_rows, n_draws)
        """
        rng = np.random.default_rng(0)
        return np.var([self.draw(distribution, context, rng) for _ in range(4)], axis=0, ddof=1)

    def quantile(self, distribution: Arrays, context: Arrays, probability: float) -> Array:
        """A quantile of each row's mixture over the draws.

        Parameters
        ----------
        distribution : dict of ndarrays of shape (n_rows, n_draws)
            The parameters that the family states.
        context : dict of ndarrays of shape (n_rows,)
            What the method `context` gave.
        probability : float
            The probability below it.

        Returns
        -------
        ndarray of shape (n_rows,)
            Coded as the `value` of `read`.
        """
        return self.outcome.to_column(
            Mixture(self.dist, distribution, context).quantile(probability)
        )

    def draw(self, distribution: Arrays, context: Arrays, rng: np.random.Generator) -> Array:
        """One random value for each row and draw.

        Parameters
        ----------
        distribution : dict of ndarrays of shape (n_rows, n_draws)
            The parameters that the family states.
        context : dict of ndarrays of shape (n_rows,)
            What the method `context` gave.
        rng : numpy.random.Generator
            The source of randomness.

        Returns
        -------
        ndarray of shape (n_rows, n_draws)
            Coded as the `value` of `read`.
        """
        if not has_dist(self):
            raise NotImplementedError(
                f"{type(self).__name__} has a log_density of its own, which draws from its dist() "
                "need not follow. Name the distribution in dist() alone, or give it a draw() too."
            )
        return self.outcome.to_column(Mixture(self.dist, distribution, context).draw(rng))

    def columns_for(self, values: Array, context: Arrays) -> dict[str, Any]:
        """The columns that `simulate` writes.

        Parameters
        ----------
        values : ndarray of shape (n_rows,)
            Coded as the `value` of `read`.
        context : dict of ndarrays of shape (n_rows,)
            What the method `context` gave.

        Returns
        -------
        dict of ndarrays of shape (n_rows,)
            By column name; by default the response column alone.
        """
        return {self.outcome.name: values}


def has_dist(response: Response) -> bool:
    """Whether it names a distribution, and no subclass has since given it another density."""
    members = (vars(kind) for kind in type(response).__mro__ if kind is not Response)
    return "dist" in next((m for m in members if "dist" in m or "log_density" in m), ())


def of_all_trials(means: Array, context: Arrays) -> Array:
    """The means of whole rows, from those of one trial, if the rows' trials are known."""
    return means * context["trials"][:, None] if "trials" in context else means


def median_draw(draws: Array) -> Array:
    """Rows by 1. A scalar's draws, which all rows share in memory, are sorted only once."""
    is_shared = draws.ndim > 1 and not draws.strides[0]
    median = np.median(draws[:1] if is_shared else draws, axis=-1, keepdims=True)
    return np.broadcast_to(median, (*draws.shape[:-1], 1))


def steady_mean(response: Response, distribution: Arrays) -> Array:
    """As `Response.mean`, but with the SD of a log held at its median.

    Under heavy-tailed priors, exp(variance / 2) has quantiles but no posterior mean.
    """
    if response.has_log_scale and "sd" in distribution:
        median = np.broadcast_to(median_draw(distribution["sd"]), distribution["sd"].shape)
        distribution = {**distribution, "sd": median}
    return response.mean(distribution)
