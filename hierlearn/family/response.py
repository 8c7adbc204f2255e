"""What every kind of response can do."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import wraps
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from hierlearn.arrays import Array, Arrays, Tensor, Tensors
from hierlearn.design.expressions import Scope
from hierlearn.design.syntax import column
from hierlearn.errors import HierlearnError
from hierlearn.family.mixture import Mixture
from hierlearn.family.outcome import LOGARITHMS, Outcome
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
    """A column that follows a PyMC distribution.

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
    is_class : bool
        Whether `predict` gives a class. False by default.
    is_discrete : bool
        Whether its values are whole numbers or classes. False by default.
    cases : tuple of str
        Data with few values. Each combination gets a graph without its untaken branches.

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

    cases: ClassVar[tuple[str, ...]] = ()
    is_class: ClassVar[bool] = False
    is_discrete: ClassVar[bool] = False
    measure: ClassVar[str]

    @property
    def classes(self) -> Array | None:
        """The columns of `probabilities`, if there are any."""
        return None

    @property
    def success(self) -> Any:
        """The label that counts as a success, if there is one."""
        return None

    @property
    def context_columns(self) -> tuple[str, ...]:
        """The names of the columns that `context` reads. Empty by default."""
        return ()

    @property
    def is_logged(self) -> bool:
        return self.outcome.function in LOGARITHMS

    @property
    def has_log_scale(self) -> bool:
        """Whether its mean is an exponential, which heavy-tailed group SDs could make infinite."""
        return self.is_logged

    @property
    def estimate_needs_context(self) -> bool:
        """Whether `predict` needs the `context_columns`. True by default."""
        return True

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
            At least `value`, which `score` holds against `estimate`.
        """
        self.outcome.require((), "a plain column")
        return self.with_value(Scope(table).vector(column(self.outcome.name)), {}, np)

    def with_value(self, value: Any, data: Tensors, xp: Any = pt) -> dict[str, Any]:
        """The data with this value, and whatever follows from it.

        Parameters
        ----------
        value : ndarray or tensor
            The response.
        data : dict
            The other data.
        xp : module, default pytensor.tensor
            NumPy or PyTensor, to suit `value`.

        Returns
        -------
        dict
        """
        return {**data, "value": value}

    def to_column(self, y: Any, xp: Any = np) -> Any:
        """Values of the response, from those on the scale of `dist`.

        Parameters
        ----------
        y : ndarray or tensor
            On the scale of `dist`.
        xp : module, default numpy
            NumPy or PyTensor, to suit `y`.

        Returns
        -------
        ndarray or tensor
            By default `y`.
        """
        return y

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

    @property
    def has_dist(self) -> bool:
        """Whether it names a distribution, and no subclass has since given it another density."""
        members = (vars(kind) for kind in type(self).__mro__ if kind is not Response)
        return "dist" in next((m for m in members if "dist" in m or "log_density" in m), ())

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

    def _chances(self, distribution: Arrays, classes: int) -> Iterable[Array]:
        """For each class's code in turn, its probability in one trial: rows by draws."""
        chances = list(map(self._of_trials(distribution, 1).chances, range(classes)))
        if not np.allclose(sum(chances), 1):
            raise HierlearnError(
                f"The dist() of {type(self).__name__} gives one trial values other than 0 to "
                f"{classes - 1}, the codes of its classes. Name a distribution on those codes."
            )
        return chances

    def exact_mean(self, distribution: Arrays) -> Array:
        """As `mean`, but exact even if it then has quantiles over the draws and no mean.

        Parameters
        ----------
        distribution : dict of ndarrays of shape (n_rows, n_draws)
            The parameters that the family states.

        Returns
        -------
        ndarray of shape (n_rows, n_draws)
        """
        return self.mean(distribution)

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

    def expected(self, means: Array, context: Arrays) -> Array:
        """Those of whole rows, from the means of one trial.

        Parameters
        ----------
        means : ndarray of shape (n_rows, n_draws)
            What `mean` gave.
        context : dict of ndarrays of shape (n_rows,)
            What the method `context` gave, if the rows have its columns.

        Returns
        -------
        ndarray of shape (n_rows, n_draws)
        """
        return means * context["trials"][:, None] if "trials" in context else means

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
        return self.to_column(Mixture(self.dist, distribution, context).quantile(probability))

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
        return self.to_column(Mixture(self.dist, distribution, context).draw(rng))

    def estimate(self, distribution: Arrays, context: Arrays) -> Array:
        """The point prediction for each row; by default the mean of one trial times `trials`.

        Parameters
        ----------
        distribution : dict of ndarrays of shape (n_rows, n_draws)
            The parameters that the family states.
        context : dict of ndarrays of shape (n_rows,)
            What the method `context` gave.

        Returns
        -------
        ndarray of shape (n_rows,)
            Coded as the `value` of `read`.
        """
        return self.expected(self.mean(distribution).mean(axis=-1, keepdims=True), context)[:, 0]

    def probabilities(self, distribution: Arrays) -> Array:
        """For a response with `classes`, the probability of each, averaged over the draws.

        Parameters
        ----------
        distribution : dict of ndarrays of shape (n_rows, n_draws)
            The parameters that the family states.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
        """
        raise NotImplementedError(f"{self.outcome.node.text} has no classes.")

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
        return {self.outcome.name: self.present(values)}
