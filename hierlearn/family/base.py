"""The one statement of a model, from which fitting, prediction and simulation all follow."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from hierlearn.arrays import Array, Tensor, Tensors
from hierlearn.design.expressions import is_factor
from hierlearn.design.formula import Formula, columns_of
from hierlearn.design.syntax import column
from hierlearn.design.weights import weights_of
from hierlearn.family.classes import Classes, is_class
from hierlearn.family.continuous import Continuous
from hierlearn.family.counting import whole_numbers
from hierlearn.family.links import IDENTITY, Link
from hierlearn.family.predictive_check import PredictiveCheck, check_of_means, checks_of_piles
from hierlearn.family.response import Response, has_dist
from hierlearn.family.units import Rows, Units
from hierlearn.priors import DefaultPriors, Prior

REMEDY_FOR_PILES = (
    "For ratings use HierarchicalOrdinal, and for counts HierarchicalCount. Otherwise model "
    "whether the value is {end} with HierarchicalBinomial, and the other rows by themselves."
)
REMEDY_FOR_ZEROS = (
    "Model whether the count is 0 with HierarchicalBinomial, and the count less 1 in the other "
    "rows with HierarchicalCount."
)


@dataclass(frozen=True)
class Parameter:
    """A model parameter with a linear predictor of its own.

    Parameters
    ----------
    name : str
        Its key in the `p` of a family's methods.
    priors : DefaultPriors
        Its default priors, on the scale of the linear predictor.
    link : Link, default IDENTITY
        Takes the linear predictor to the scale that `predict_parameters` reports.
    formula : str, optional
        A right side, such as ``"~ 1"``; by default it inherits the main formula's.
    only : str, optional
        The covariate that is true on the rows it affects; by default it affects all.
    described_everywhere : bool, default False
        Whether `Family.describe` wants it on other rows too, if it can be had.
    every_trial : bool, default False
        Whether it is also needed on the trials of a series that were not observed.
    prefixed : bool, default True
        Whether its coefficients are named like ``name.Intercept``, and not plain ``Intercept``.
    guess : float, optional
        A value of the linear predictor to start from; by default its prior's centre.
    auxiliary : bool, default False
        Whether it is an intercept, at most varying by group, that goes by the parameter's name.
    per_unit : bool, default False
        Whether an inherited formula also gets an effect for each series.
    optional : bool, default False
        Whether `simulate` takes what given values leave out, but the intercept, as zero.
    thresholds : tuple of str, default ()
        Auxiliary parameters from which it is subtracted, and which take its intercept's place.
    rank : int, default 0
        For such a threshold, its place among them from 1. They are sorted draws from one prior.
    divides : tuple of str, default ()
        Parameters of which it is the log of the common scale. It then has no intercept.
    step : float, optional
        A change in the linear predictor that is modest beside the noise, by which searches move.
        By default it is the `unit` of its priors.

    Examples
    --------
    >>> from hierlearn.family import LOGIT, Parameter
    >>> from hierlearn.priors import DefaultPriors
    >>> lapse = Parameter("lapse", DefaultPriors.around(-3, 0.7, unit=0.5), LOGIT, "~ 1")
    >>> lapse.full_name("Intercept")
    'lapse.Intercept'
    """

    name: str
    priors: DefaultPriors
    link: Link = IDENTITY
    formula: str | None = None
    only: str | None = None
    described_everywhere: bool = False
    every_trial: bool = False
    prefixed: bool = True
    guess: float | None = None
    auxiliary: bool = False
    per_unit: bool = False
    optional: bool = False
    thresholds: tuple[str, ...] = ()
    rank: int = 0
    divides: tuple[str, ...] = ()
    step: float | None = None

    @property
    def lacks_intercept(self) -> bool:
        """Whether other parameters take its intercept's place."""
        return bool(self.thresholds or self.divides)

    def full_name(self, name: str) -> str:
        """The full name of one of its coefficients, SDs or correlations."""
        if self.auxiliary:
            return name.replace("Intercept", self.name, 1)
        return f"{self.name}.{name}" if self.prefixed else name


@dataclass(frozen=True)
class Family(ABC):
    """A model's parameters and distribution.

    A subclass defines `parameters` and `distribution`; the other members have defaults. It is
    a frozen dataclass, since equal families share their graphs. In the methods that build
    graphs, the last axis of each tensor runs over the slots of one unit: one slot for a row, one
    a trial for a series. There may be axes before it.

    Parameters
    ----------
    response : Response
        How the response is read, and the distribution that it follows.

    Attributes
    ----------
    cases : tuple of str
        Covariates with few values. Each combination gets a graph without its untaken branches.
    combinations : dict of dicts
        Weighted sums of linear predictors, to report and test as predictors: by name, each
        parameter's weight. A sum has the rows and columns of its first parameter.
    remedy_for_overdispersion : str
        The option that gives the family of `overdispersed`.
    remedy_for_means : str
        What to tell a user whose observed means the fit does not reproduce.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> import hierlearn as hl
    >>> from hierlearn.family import PROBIT, Counts, Family, Parameter
    >>> from hierlearn.priors import DefaultPriors
    >>> @dataclass(frozen=True)
    ... class Probit(Family):
    ...     def parameters(self, table, formula):
    ...         return [Parameter("risk", DefaultPriors.around(0, 1, unit=0.6), PROBIT)]
    ...
    ...     def distribution(self, p, data):
    ...         return PROBIT.log_probabilities(p["risk"])
    >>> class ProbitModel(hl.HierarchicalEstimator):
    ...     def _family(self, outcome, formula, table):
    ...         return Probit(Counts(outcome))
    >>> model = ProbitModel("p(incidence, size) ~ 1", random_state=0)
    >>> list(model.fit(hl.datasets.load_cbpp()).summary().index)
    ['risk.Intercept']
    """

    response: Response

    cases: ClassVar[tuple[str, ...]] = ()
    combinations: ClassVar[Mapping[str, Mapping[str, float]]] = {}
    remedy_for_overdispersion: ClassVar[str] = ""
    remedy_for_means: ClassVar[str] = (
        "The distribution does not suit the data. For means, fit the column itself with "
        "HierarchicalNormal, or whole amounts with HierarchicalCount."
    )

    @abstractmethod
    def parameters(self, table: pd.DataFrame, formula: Formula) -> list[Parameter]:
        """The linear predictors.

        Parameters
        ----------
        table : DataFrame
            The training rows, by which default priors may be scaled.
        formula : Formula
            The main formula's right side.

        Returns
        -------
        list of Parameter
        """

    @abstractmethod
    def distribution(self, p: Tensors, data: Tensors) -> Tensors:
        """The parameters of each slot's distribution.

        Parameters
        ----------
        p : dict of tensors
            Each linear predictor, before its inverse link, and each scalar.
        data : dict of tensors
            The response's data, the covariates, and which slots are `observed`.

        Returns
        -------
        dict of tensors
            By the names that `response.dist` reads.
        """

    def scalars(self, table: pd.DataFrame, formula: Formula) -> dict[str, Prior]:
        """Positive parameters without a formula, such as a residual SD.

        Parameters
        ----------
        table : DataFrame
            The training rows, by which default priors may be scaled.
        formula : Formula
            The main formula's right side.

        Returns
        -------
        dict of Prior
            The default prior of each, by name. Empty by default.
        """
        return {}

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns that `covariates` and `units` read. Empty by default."""
        return ()

    @property
    def frequency(self) -> str | None:
        """The column that says how many identical units a row stands for, or by default None."""
        return None

    def covariates(self, table: pd.DataFrame) -> dict[str, Array]:
        """Numbers that the distribution needs besides its parameters. They join `data`.

        Parameters
        ----------
        table : DataFrame
            Training or new rows, with `columns`.

        Returns
        -------
        dict of ndarrays of shape (n_rows,)
            Empty by default.
        """
        return {}

    def frequencies(self, table: pd.DataFrame) -> Array:
        """How many identical units each row stands for."""
        if self.frequency is None or self.frequency not in table:
            return weights_of(table)
        return weights_of(table) * whole_numbers(table, column(self.frequency))

    def affected(self, only: str | None, table: pd.DataFrame) -> Array:
        """The rows on which a covariate is true; all of them for None."""
        if only is None:
            return np.ones(len(table), dtype=bool)
        return self.covariates(table)[only].astype(bool)

    def information(self, table: pd.DataFrame) -> Array:
        """How much each row counts in the scales of default priors.

        Parameters
        ----------
        table : DataFrame
            The training rows.

        Returns
        -------
        ndarray of shape (n_rows,)
            All 1 by default.
        """
        return np.ones(len(table))

    @property
    def reads_precisions(self) -> bool:
        """Whether it takes `sample_weight` as the rows' precisions. False by default."""
        return False

    @property
    def spread(self) -> str | None:
        """The field whose `Positive` is the rows' spread, which checks may give a formula."""
        return None

    def overdispersed(self) -> Family | None:
        """The family in which rows may vary more, if this one fixes their variance.

        Returns
        -------
        Family or None
            None by default. Counts of successes then get an effect for each row, if they need it.
        """
        return None

    def remark(self, parameter: str | None) -> str | None:
        """What the reader of a table should know about what it reports.

        Parameters
        ----------
        parameter : str or None
            The linear predictor whose terms the table tests, or None for means of the response.

        Returns
        -------
        str or None
            None by default.
        """
        return None

    def predictive_checks(self, table: pd.DataFrame, formula: Formula) -> list[PredictiveCheck]:
        """Statistics of the response that the fit should reproduce, for `hierlearn.check`.

        Parameters
        ----------
        table : DataFrame
            The training rows.
        formula : Formula
            The main formula's right side.

        Returns
        -------
        list of PredictiveCheck
            By default, for all but classes and censored values: the means, and the share of rows in
            any pile at an end of a measurement or at a count of zero.
        """
        is_censored = not self.response.is_discrete and self.response.masses(table).any()
        if is_class(self.response) or is_censored:
            return []
        values, weights = self.response.read(table)["value"], self.frequencies(table)
        factors = table[list(columns_of(x for x in formula.variables if is_factor(x, table)))]
        checks = [check_of_means(values, weights, factors, self.remedy_for_means)]
        if not self.response.is_discrete:
            ends = {"pile at the floor": values.min(), "pile at the ceiling": values.max()}
            checks += checks_of_piles(values, weights, ends, REMEDY_FOR_PILES)
        elif not isinstance(self.response, Classes):
            checks += checks_of_piles(values, weights, {"zeros": 0}, REMEDY_FOR_ZEROS, step=1)
        return checks

    def units(self, table: pd.DataFrame) -> Units:
        """What is independent given the parameters.

        Parameters
        ----------
        table : DataFrame
            The training rows.

        Returns
        -------
        Rows or Series
            Rows by default.
        """
        return Rows()

    def check(self, table: pd.DataFrame, formulas: Mapping[str, Formula], weights: Array) -> None:
        """Raise a DataError or FormulaError if the model is not identified. By default it is.

        Parameters
        ----------
        table : DataFrame
            The training rows.
        formulas : dict of Formula
            The right side of each parameter, by name.
        weights : ndarray of shape (n_rows,)
            How many identical units each row stands for.
        """
        return

    def log_density(self, p: Tensors, data: Tensors) -> Tensor:
        """The joint log density of a unit's observed slots; by default the sum of the response's.

        Parameters
        ----------
        p : dict of tensors
            Each linear predictor, before its inverse link, and each scalar.
        data : dict of tensors
            The response's data, the covariates, and which slots are `observed`.

        Returns
        -------
        tensor
            Without the axis of slots.
        """
        each = self.response.log_density(self.distribution(p, data), data)
        return (each * data["observed"]).sum(axis=-1)

    @property
    def is_independent(self) -> bool:
        """Whether `response.dist` is the whole of each slot's density."""
        return type(self).log_density is Family.log_density and has_dist(self.response)

    @property
    def is_normal(self) -> bool:
        """Whether each slot is normal, and independent of the others."""
        response = self.response
        return isinstance(response, Continuous) and response.is_normal and self.is_independent

    def hidden_states(self, p: Tensors, data: Tensors) -> Tensor | None:
        """For units with a discrete hidden state, each state's log weight given the observed slots.

        There is one state for each slot, and `distribution` then receives one as ``p["state"]``.

        Parameters
        ----------
        p : dict of tensors
            Each linear predictor, before its inverse link, and each scalar.
        data : dict of tensors
            The response's data, the covariates, and which slots are `observed`.

        Returns
        -------
        tensor or None
            With the states along its last axis. None, the default, means that there are none.
        """
        return None

    def describe(self, p: Tensors, natural: Tensors) -> Tensors:
        """What `predict_parameters` reports.

        Parameters
        ----------
        p : dict of tensors
            Each linear predictor, before its inverse link, and each scalar.
        natural : dict of tensors
            The parameters on their natural scales.

        Returns
        -------
        dict of tensors
            One for each column; by default `natural`.
        """
        return natural

    def summaries(self, draws: Mapping[str, Array]) -> dict[str, Array]:
        """Further rows for the summary.

        Parameters
        ----------
        draws : dict of ndarrays of shape (n_draws,)
            The draws of its other rows, by name.

        Returns
        -------
        dict of ndarrays of shape (n_draws,)
            Empty by default.
        """
        return {}
