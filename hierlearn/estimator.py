"""The scikit-learn estimator that every model extends. It only sequences the stages."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from hierlearn.alerts import warn
from hierlearn.analysis import display, summaries
from hierlearn.analysis.attributes import coefficient_means, importances
from hierlearn.analysis.datatree import inference_data
from hierlearn.arrays import Array
from hierlearn.callers import called_from
from hierlearn.checks.completion import warn_of_coefficients
from hierlearn.comparison.table import compare
from hierlearn.design.formula import Formula
from hierlearn.design.frames import column_names, is_frame
from hierlearn.design.syntax import parse
from hierlearn.docstrings import with_shared_entries
from hierlearn.errors import FormulaError, HierlearnError
from hierlearn.family import Family, Outcome, Response
from hierlearn.family.classes import Classes, is_class, presented, success_of
from hierlearn.io import file
from hierlearn.io.header import Header
from hierlearn.model.pymc_graph import pymc_model
from hierlearn.model.reading import ReadingRules
from hierlearn.prediction.answers import (
    estimates,
    intervals,
    mean_needs_context,
    parameter_means,
    predictive_draws,
    probabilities,
    standard_deviations,
)
from hierlearn.prediction.population import EffectsMode, Population
from hierlearn.prediction.predictive import log_densities
from hierlearn.priors import Prior, with_prior
from hierlearn.resolution.definition import Definition
from hierlearn.sampling.diagnostics import Diagnostics
from hierlearn.sampling.posterior import Posterior
from hierlearn.sampling.schedule import sample_posterior
from hierlearn.sampling.settings import Settings
from hierlearn.wrappers import read_query


@dataclass(eq=False, repr=False)
class HierarchicalEstimator(BaseEstimator, ABC):
    """The options, methods and attributes that all of hierlearn's estimators share.

    A new model subclasses it and defines `_family`. In the docstring of a subclass, the lines
    ``<shared parameters>`` and ``<shared attributes>`` become the entries below, less those
    that it has itself.

    Parameters
    ----------
    formula : str, default "y ~ ."
        An lme4 formula, such as ``"y ~ cond + (1|subject)"``. A dot is all other columns.
    priors : dict, "jzs" or None, default None
        A `Prior` or a fixed number by term or parameter name; the rest keep their defaults.
        "jzs" is the prior of R's BayesFactor, for normal linear models only.
    prior_scale : float, default 1.0
        Multiplies the default prior scale of every fixed effect but the intercept.
    missing : {"raise", "drop"}, default "raise"
        Whether a row with a missing value is an error or is left out.
    weighting : {"counts", "relative", "precision"} or None, default None
        What `sample_weight` means: how many times each row was observed, how much of a population
        it stands for, or for a measurement the inverse of its variance up to a factor. None takes
        whole numbers for counts and fractions for relative weights.
    as_written : bool, default False
        Whether questions such as `contrasts` are answered from the formula alone, even where the
        data show variation that it lacks. It needs no new fit.
    draws : int, default 1000
        Draws to keep from each chain.
    tune : int or None, default None
        Warm-up iterations of each chain. None means 200, or 100 where that suffices.
    chains : int, default 4
        The number of chains.
    target_accept : float or None, default None
        The acceptance rate that NUTS aims for. None means 0.8 for log-concave models (normal,
        binomial) and 0.95 for others, and allows one more run if the first falls short. A given
        value is kept, and gets a second run only if the chains disagree grossly. Separate modes
        are searched for either way.
    n_jobs : int or None, default None
        Chains to run at once, and threads for predictions. None uses all cores, or one inside
        a parallel joblib loop.
    random_state : int, RandomState, Generator or None, default None
        An integer gives the same draws every time, on the same data.
    verbose : bool or None, default None
        Whether to show progress. None shows it for long work in a terminal or notebook.

    Attributes
    ----------
    intercept_ : float
        The posterior mean of the first linear predictor's intercept, or 0 if it has none.
    coef_ : ndarray of shape (n_coefficients,)
        The posterior means of the other fixed coefficients, in the order of `summary`.
    feature_importances_ : ndarray of shape (n_features,)
        For each column of X, the SD that its terms and groups give the linear predictors.
    priors_ : DataFrame
        The priors in force: each `prior`, what it `applies_to`, and its `source`.
    diagnostics_ : Diagnostics
        `divergences`, `max_r_hat`, `min_ess`, `min_ess_tail`, `converged`, `attempts` (a named
        tuple for each run) and `modes` (None, or the separate modes' `probabilities`).
    idata_ : xarray.DataTree
        The draws for ArviZ, with every free variable of `model_`.
    model_ : pymc.Model
        The model as a PyMC graph, with an observed variable and named dimensions.
    posterior_ : Posterior
        The fit itself, through which all of hierlearn's functions reach it. It has `model`,
        `draws`, `statistics`, `diagnostics` and `settings`.
    fit_params_ : dict
        The options as they were at the time of the fit.
    definition : Definition
        What the options say about the model. It needs no fit.
    classes_ : ndarray of shape (n_classes,)
        The columns of `predict_proba`, sorted. Only for successes and ratings.
    success_ : label
        The label, or the column of counts, that is the success. Only for successes.
    n_dropped_ : int
        The number of rows left out for missing values.
    n_features_in_ : int
        The number of columns of X, the response included if X held it.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names. Only if X was a frame.

    Examples
    --------
    >>> import hierlearn as hl
    >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0)
    >>> isinstance(model, hl.HierarchicalEstimator)
    True
    >>> model.fit(hl.datasets.load_puzzles()).posterior_.draws.count
    4000
    """

    formula: str = "y ~ ."
    _: KW_ONLY
    priors: Mapping[str, Prior | float] | str | None = None
    prior_scale: float = 1.0
    missing: str = "raise"
    weighting: str | None = None
    as_written: bool = False
    draws: int = 1000
    tune: int | None = None
    chains: int = 4
    target_accept: float | None = None
    n_jobs: int | None = None
    random_state: Any = None
    verbose: bool | None = None

    _many_classes: ClassVar[bool] = False
    _positive_only: ClassVar[bool] = False

    if TYPE_CHECKING:  # set by fit; as fields, they would be options
        posterior_: Posterior = field(init=False)
        fit_params_: dict[str, Any] = field(init=False)
        n_features_in_: int = field(init=False)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__doc__ and (base := HierarchicalEstimator.__doc__):
            cls.__doc__ = with_shared_entries(cls.__doc__, base)

    @abstractmethod
    def _family(self, outcome: Outcome, formula: Formula, table: pd.DataFrame) -> Family:
        """The statement of the model.

        Parameters
        ----------
        outcome : Outcome
            The formula's left side.
        formula : Formula
            Its right side, expanded.
        table : DataFrame
            The formula's columns and `_columns`. Only those of the right side may have gaps.

        Returns
        -------
        Family
        """

    def _columns(self, formula: Formula) -> Sequence[str]:
        """The columns that the model reads besides those of its formulas.

        Parameters
        ----------
        formula : Formula
            The main formula's right side.

        Returns
        -------
        sequence of str
            Empty by default.
        """
        return ()

    def _predicts_classes(self, outcome: Outcome) -> bool:
        """Whether it will be a classifier, as far as can be told before it sees data.

        Parameters
        ----------
        outcome : Outcome
            The formula's left side.

        Returns
        -------
        bool
            False by default.
        """
        return False

    def _placeholder(self, outcome: Outcome, rows: int, given: Mapping[str, float] | None) -> Array:
        """A valid response, to simulate from a table that has none.

        Parameters
        ----------
        outcome : Outcome
            The formula's left side.
        rows : int
            The length of the table.
        given : dict or None
            The parameter values to simulate at, or None for the prior.

        Returns
        -------
        ndarray of shape (rows,)
        """
        if outcome.is_counts:
            return np.zeros(rows)
        if (success := self.get_params().get("success")) not in (None, 0, 1):
            return np.resize(np.array([f"not {success}", success], dtype=object), rows)
        return np.arange(rows) % 2 if self._predicts_classes(outcome) else np.arange(rows) + 1.0

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Sample the posterior, with a ConvergenceWarning if the draws cannot be trusted.

        Parameters
        ----------
        X : frame or array of shape (n_rows, n_features)
            The columns that the model names. Those of an array are called x0, x1, and so on.
        y : array of shape (n_rows,), optional
            The response, matched by position; for counts, the successes. It wins over a column
            of that name in X.
        sample_weight : array of shape (n_rows,), optional
            A weight for each row, which `weighting` gives its meaning. It is not for series.

        Returns
        -------
        self

        Examples
        --------
        >>> import hierlearn as hl
        >>> puzzles = hl.datasets.load_puzzles()
        >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0).fit(puzzles)
        >>> model.diagnostics_.converged
        True
        """
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        settings = Settings.of(vars(self))
        if called_from("sklearn.feature_selection._rfe") and parse(self.formula)[1].columns:
            raise FormulaError(
                "RFE numbers the columns anew at each step, so a formula cannot name any. Use "
                "'y ~ .', or SelectFromModel, which keeps the names."
            )
        model = self.definition.build(X, y, sample_weight=sample_weight)
        posterior = sample_posterior(model, settings.for_data(model.training.digest))
        names = column_names(X)
        options = deepcopy(self.get_params())
        header = Header(type(self).__name__, options, len(names), names if is_frame(X) else None)
        # In one step, so that an interruption leaves nothing half done.
        self.__dict__.update(header.attributes, posterior_=posterior)
        if posterior.problem:
            warn(posterior.problem, ConvergenceWarning)
        return self

    @property
    def definition(self) -> Definition:
        """What the options say about the model: ``build(X, y)`` gives it without sampling.

        Examples
        --------
        >>> import hierlearn as hl
        >>> definition = hl.HierarchicalNormal("RT ~ shape").definition
        >>> list(definition.build(hl.datasets.load_puzzles()).names)
        ['Intercept', 'shape[square]', 'sigma']
        """
        correlated = getattr(self, "correlated", True)  # an option where parameters are several
        rules = ReadingRules(
            self.formula, self._columns, self._family, self.missing, correlated, self.weighting
        )
        return Definition(rules, self._given_priors, self.prior_scale, self._placeholder)

    @property
    def _given_priors(self) -> Any:
        """The option `priors`, less any entry that `_family` reads as a choice of model."""
        return self.priors

    def _simulating(self, given: Mapping[str, float]) -> Self:
        """The estimator whose parameters these values describe, which by default is this one."""
        return self

    @property
    def _posterior(self) -> Posterior:
        check_is_fitted(self)
        return self.posterior_

    @property
    def _response(self) -> Response:
        return self._posterior.model.family.response

    @property
    def diagnostics_(self) -> Diagnostics:
        """Whether the fit `converged`, the numbers behind that, and its `attempts` and `modes`.

        Examples
        --------
        >>> import hierlearn as hl
        >>> puzzles = hl.datasets.load_puzzles()
        >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0).fit(puzzles)
        >>> model.diagnostics_.converged, model.diagnostics_.modes
        (True, None)
        """
        return self._posterior.diagnostics

    @property
    def priors_(self) -> pd.DataFrame:
        """The priors in force: each `prior`, what it `applies_to`, and its `source`.

        Examples
        --------
        >>> import hierlearn as hl
        >>> puzzles = hl.datasets.load_puzzles()
        >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0).fit(puzzles)
        >>> model.priors_.loc["sigma", "source"]
        'default'
        """
        return self._posterior.model.priors

    @property
    def n_dropped_(self) -> int:
        """The number of rows left out for missing values.

        Examples
        --------
        >>> import hierlearn as hl
        >>> puzzles = hl.datasets.load_puzzles()
        >>> puzzles.loc[0, "shape"] = None
        >>> model = hl.HierarchicalNormal("RT ~ shape", missing="drop", random_state=0)
        >>> model.fit(puzzles).n_dropped_
        1
        """
        return self._posterior.model.training.dropped

    @property
    def classes_(self) -> Array:
        """For successes and ratings, the columns of `predict_proba`, sorted.

        Examples
        --------
        >>> import hierlearn as hl
        >>> cbpp = hl.datasets.load_cbpp()
        >>> model = hl.HierarchicalBinomial("p(incidence, size) ~ period", random_state=0).fit(cbpp)
        >>> model.classes_.tolist()
        [0, 1]
        """
        if not isinstance(response := self._response, Classes):
            raise AttributeError("Only a discrete response has classes_.")
        return response.classes

    @property
    def success_(self) -> Any:
        """For successes and failures, the label or the column that counts as a success.

        Examples
        --------
        >>> import hierlearn as hl
        >>> cbpp = hl.datasets.load_cbpp()
        >>> model = hl.HierarchicalBinomial("p(incidence, size) ~ period", random_state=0).fit(cbpp)
        >>> model.success_
        'incidence'
        """
        if (success := success_of(self._response)) is None:
            raise AttributeError("Only a response of successes and failures has success_.")
        return success

    @property
    def intercept_(self) -> float:
        """The posterior mean of the first linear predictor's intercept, or 0 if it has none.

        Examples
        --------
        >>> import hierlearn as hl
        >>> puzzles = hl.datasets.load_puzzles()
        >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0).fit(puzzles)
        >>> 40 < model.intercept_ < 50
        True
        """
        return coefficient_means(self._posterior)[0]

    @property
    def coef_(self) -> Array:
        """Posterior means of the fixed coefficients other than `intercept_`, in summary order.

        Examples
        --------
        >>> import hierlearn as hl
        >>> puzzles = hl.datasets.load_puzzles()
        >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0).fit(puzzles)
        >>> model.coef_.round().tolist()
        [-1.0]
        """
        means = coefficient_means(self._posterior)[1]
        # scikit-learn's selectors take coef_, if there is one, for a number for each column of X.
        if list(means) != self._features and called_from("sklearn.feature_selection"):
            raise AttributeError(
                "coef_ does not follow the columns of X; feature_importances_ does."
            )
        return np.array(list(means.values()))

    @property
    def _features(self) -> list[str]:
        default = [f"x{i}" for i in range(self.n_features_in_)]
        return list(getattr(self, "feature_names_in_", default))

    @property
    def feature_importances_(self) -> Array:
        """For each column of X, the SD that its terms and groups give the linear predictors.

        Examples
        --------
        >>> import hierlearn as hl
        >>> puzzles = hl.datasets.load_puzzles()
        >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0).fit(puzzles)
        >>> model.feature_names_in_[model.feature_importances_ > 0].tolist()
        ['ID', 'shape']
        """
        return importances(self._posterior, self._features)

    def set_params(self, **params: Any) -> Self:
        """Change options. The next `fit` uses them.

        Parameters
        ----------
        **params
            Options by name. ``priors__Days`` sets one prior, and ``priors__Days__sigma`` one
            argument of a prior that was given.

        Returns
        -------
        self

        Examples
        --------
        >>> import hierlearn as hl
        >>> model = hl.HierarchicalNormal(priors={"Days": hl.Prior("Normal", mu=0, sigma=20)})
        >>> model.set_params(priors__Days__sigma=5).priors
        {'Days': Prior('Normal', mu=0, sigma=5)}
        """
        nested = {key: params.pop(key) for key in list(params) if key.startswith("priors__")}
        super().set_params(**params)
        for key, value in nested.items():
            self.priors = with_prior(self.priors, key.removeprefix("priors__"), value)
        return self

    @property
    def idata_(self) -> xr.DataTree:
        """The draws as a DataTree for ArviZ, made anew each time it is asked for.

        Its `posterior` holds the rows of `summary`, the group effects, and every free variable
        of `model_`.

        Examples
        --------
        >>> import hierlearn as hl
        >>> puzzles = hl.datasets.load_puzzles()
        >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0).fit(puzzles)
        >>> model.idata_.posterior["sigma"].shape
        (4, 1000)
        """
        return inference_data(self._posterior)

    @property
    def model_(self) -> pm.Model:
        """The model as a plain PyMC graph, made anew each time it is asked for.

        It has an observed variable and named dimensions, and `idata_` holds its free variables.
        So PyMC's `compute_log_likelihood` and `sample_posterior_predictive` work on the pair.

        Examples
        --------
        >>> import hierlearn as hl
        >>> puzzles = hl.datasets.load_puzzles()
        >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0).fit(puzzles)
        >>> [variable.name for variable in model.model_.observed_RVs]
        ['RT']
        """
        return pymc_model(self._posterior.model)

    def predict(self, X: Any, effects: EffectsMode = "fitted", return_std: bool = False) -> Any:
        """The posterior predictive mean in the response column's units, or the likeliest class.

        Parameters
        ----------
        X : frame or array of shape (n_rows, n_features)
            The rows to predict.
        effects : {"fitted", "average", "typical"}, default "fitted"
            "fitted" uses known groups' effects and integrates over those of new groups,
            "average" integrates over all, and "typical" sets all to zero.
        return_std : bool, default False
            Whether to return the SD of a new observation too: for classes, that of a rating or
            of a success counted as 1.

        Returns
        -------
        ndarray of shape (n_rows,), or a pair of them
            For counts, the expected successes. NaN where a row is blank or dropped.

        Examples
        --------
        >>> import hierlearn as hl
        >>> puzzles = hl.datasets.load_puzzles()
        >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0).fit(puzzles)
        >>> model.predict(puzzles).shape
        (48,)
        """
        response = self._response
        with_context = return_std or mean_needs_context(self._posterior.model)
        query = read_query(self, X, effects=effects, with_context=with_context)
        found = query.aligned(presented(response, estimates(self._posterior, query.table, effects)))
        if not return_std:
            return found
        population = Population.of(self._posterior, effects)
        return found, query.aligned(standard_deviations(population, query.table))

    def predict_draws(
        self,
        X: Any,
        kind: str = "mean",
        n_draws: int | None = None,
        effects: EffectsMode = "fitted",
        random_state: Any = None,
    ) -> Array:
        """Posterior draws of each row's expected value, or of a new observation of it.

        Within a draw, the rows of one new group share its effects, so sums over rows are right.

        Parameters
        ----------
        X : frame or array of shape (n_rows, n_features)
            The rows to predict.
        kind : {"mean", "response"}, default "mean"
            For two classes "mean" is the probability of `success_`, and for ratings their mean.
        n_draws : int, optional
            By default all of the fit's draws, in order.
        effects : {"fitted", "average", "typical"}, default "fitted"
            "fitted" uses known groups' effects and draws those of new groups, "average" draws
            all anew, and "typical" sets all to zero.
        random_state : int or Generator, optional
            An integer gives the same draws every time. By default each call has its own noise and
            new groups, so that the results of several calls can be added up.

        Returns
        -------
        ndarray of shape (n_draws, n_rows)
            In the response column's units or labels.

        Examples
        --------
        >>> import hierlearn as hl
        >>> puzzles = hl.datasets.load_puzzles()
        >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0).fit(puzzles)
        >>> model.predict_draws(puzzles, n_draws=100).shape
        (100, 48)
        """
        posterior, response = self._posterior, self._response
        with_context = kind == "response" or mean_needs_context(self._posterior.model)
        query = read_query(self, X, effects=effects, with_context=with_context)
        rng = np.random.default_rng(random_state)
        values = predictive_draws(posterior, query.table, kind, n_draws, effects, rng)
        return query.aligned(presented(response, values) if kind == "response" else values).T

    def _has_classes(self) -> bool:
        if "posterior_" in vars(self):
            return isinstance(self._response, Classes)
        outcome = self._outcome()
        return outcome is not None and (outcome.is_counts or self._predicts_classes(outcome))

    @available_if(_has_classes)
    def predict_proba(self, X: Any, effects: EffectsMode = "fitted") -> Array:
        """The posterior predictive probability of each class. Only for successes and ratings.

        Parameters
        ----------
        X : frame or array of shape (n_rows, n_features)
            The rows to predict.
        effects : {"fitted", "average", "typical"}, default "fitted"
            "fitted" uses known groups' effects and integrates over those of new groups,
            "average" integrates over all, and "typical" sets all to zero.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            In the order of `classes_`; for counts, failure and success on one trial.

        Examples
        --------
        >>> import hierlearn as hl
        >>> cbpp = hl.datasets.load_cbpp()
        >>> model = hl.HierarchicalBinomial("p(incidence, size) ~ period", random_state=0).fit(cbpp)
        >>> model.predict_proba(cbpp).shape
        (56, 2)
        """
        query = read_query(self, X, effects=effects, with_context=False)
        return query.aligned(probabilities(Population.of(self._posterior, effects), query.table))

    @available_if(_has_classes)
    def predict_log_proba(self, X: Any, effects: EffectsMode = "fitted") -> Array:
        """The natural log of `predict_proba`.

        Parameters
        ----------
        X : frame or array of shape (n_rows, n_features)
            The rows to predict.
        effects : {"fitted", "average", "typical"}, default "fitted"
            "fitted" uses known groups' effects and integrates over those of new groups,
            "average" integrates over all, and "typical" sets all to zero.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)

        Examples
        --------
        >>> import hierlearn as hl
        >>> cbpp = hl.datasets.load_cbpp()
        >>> model = hl.HierarchicalBinomial("p(incidence, size) ~ period", random_state=0).fit(cbpp)
        >>> model.predict_log_proba(cbpp).shape
        (56, 2)
        """
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.predict_proba(X, effects)))

    def predict_interval(
        self, X: Any, level: float = 0.95, effects: EffectsMode = "fitted", kind: str = "response"
    ) -> pd.DataFrame:
        """A central interval for a new observation of each row, or for its expected value.

        Parameters
        ----------
        X : frame or array of shape (n_rows, n_features)
            The rows to predict.
        level : float, default 0.95
            The probability inside the central interval.
        effects : {"fitted", "average", "typical"}, default "fitted"
            "fitted" uses known groups' effects and integrates over those of new groups,
            "average" integrates over all, and "typical" sets all to zero.
        kind : {"response", "mean"}, default "response"
            As in `predict_draws`. The expected value in a new group varies as groups do.

        Returns
        -------
        DataFrame of shape (n_rows, 2)
            `lower` and `upper`, in the response column's units or labels.

        Examples
        --------
        >>> import hierlearn as hl
        >>> puzzles = hl.datasets.load_puzzles()
        >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0).fit(puzzles)
        >>> list(model.predict_interval(puzzles, level=0.9).columns)
        ['lower', 'upper']
        """
        with_context = kind == "response" or mean_needs_context(self._posterior.model)
        query = read_query(self, X, effects=effects, with_context=with_context)
        population = Population.of(self._posterior, effects)
        lower, upper = intervals(population, query.table, kind, summaries.tails(level))
        return query.frame({"lower": lower, "upper": upper})

    def predict_parameters(self, X: Any, effects: EffectsMode = "fitted") -> pd.DataFrame:
        """The posterior mean of each model parameter, on its natural scale, for each row.

        Parameters
        ----------
        X : frame or array of shape (n_rows, n_features)
            The rows to predict.
        effects : {"fitted", "average", "typical"}, default "fitted"
            "fitted" uses known groups' effects and integrates over those of new groups,
            "average" integrates over all, and "typical" sets all to zero.

        Returns
        -------
        DataFrame of shape (n_rows, n_parameters)
            With any quantity that the model derives, such as `familiarity`.

        Examples
        --------
        >>> import hierlearn as hl
        >>> cbpp = hl.datasets.load_cbpp()
        >>> model = hl.HierarchicalBinomial("p(incidence, size) ~ period", random_state=0).fit(cbpp)
        >>> list(model.predict_parameters(cbpp).columns)
        ['probability']
        """
        query = read_query(self, X, effects=effects, with_context=False)
        found = parameter_means(Population.of(self._posterior, effects), query.table)
        return summaries.naming_success(query.frame(found), self._posterior.model)

    def log_density(self, X: Any, y: Any = None, effects: EffectsMode = "fitted") -> Array:
        """The log predictive density of each row, on the scale of the response column.

        A trial of a learning series is conditioned on the series' earlier trials.

        Parameters
        ----------
        X : frame or array of shape (n_rows, n_features)
            The rows to score, with the response unless `y` is given.
        y : array of shape (n_rows,), optional
            The response, matched by position; for counts, the successes. It wins over a column
            of that name in X.
        effects : {"fitted", "average", "typical"}, default "fitted"
            "fitted" uses known groups' effects and integrates over those of new groups,
            "average" integrates over all, and "typical" sets all to zero.

        Returns
        -------
        ndarray of shape (n_rows,)
            NaN where a row is blank or dropped.

        Examples
        --------
        >>> import hierlearn as hl
        >>> puzzles = hl.datasets.load_puzzles()
        >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0).fit(puzzles)
        >>> model.log_density(puzzles).shape
        (48,)
        """
        query = read_query(self, X, y, observed=True, effects=effects)
        return query.aligned(log_densities(Population.of(self._posterior, effects), query.table))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """How well `predict` matches the response. `hierlearn.log_score` judges the whole density.

        Parameters
        ----------
        X : frame or array of shape (n_rows, n_features)
            The rows to score, with the response unless `y` is given.
        y : array of shape (n_rows,), optional
            The response, matched by position; for counts, the successes. It wins over a column
            of that name in X.
        sample_weight : array of shape (n_rows,), optional
            The weight of each row, which multiplies any `count` that it has.

        Returns
        -------
        float
            R^2 for a regressor, counts included, and accuracy for a classifier.

        Examples
        --------
        >>> import hierlearn as hl
        >>> puzzles = hl.datasets.load_puzzles()
        >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0).fit(puzzles)
        >>> model.score(puzzles) > 0.5
        True
        """
        query = read_query(self, X, y, observed=True, sample_weight=sample_weight)
        family = self._posterior.model.family
        weights = query.weights(family)
        actual, predicted = (
            family.response.read(query.table)["value"],
            estimates(self._posterior, query.table, "fitted"),
        )
        if is_class(family.response):
            return float(np.average(actual == predicted, weights=weights))
        return float(r2_score(actual, predicted, sample_weight=weights))

    def summary(self, level: float = 0.95, coding: str = "treatment") -> pd.DataFrame:
        """The posterior of each coefficient, SD, correlation and other parameter.

        It describes the model as written, with a ModelWarning if a failed check distorts it.

        Parameters
        ----------
        level : float, default 0.95
            The probability inside the central interval.
        coding : {"treatment", "sum"}, default "treatment"
            Under "sum", ``cond[b]`` is still b minus the first level, but on average over the
            factors that it interacts with and with numbers at their means, and the intercept is
            the grand mean. Group SDs and correlations stay as they are.

        Returns
        -------
        DataFrame
            Indexed by name: `mean`, `sd`, `lower`, `upper`, `ess_bulk`, `ess_tail` and `r_hat`.

        Examples
        --------
        >>> import hierlearn as hl
        >>> puzzles = hl.datasets.load_puzzles()
        >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0).fit(puzzles)
        >>> list(model.summary().index)
        ['Intercept', 'shape[square]', 'sd(Intercept|ID)', 'sigma']
        """
        table = summaries.summary(self._posterior, level, coding)
        warn_of_coefficients(self._posterior)
        return table

    def group_effects(self, level: float = 0.95, *, total: bool = False) -> pd.DataFrame:
        """Each group's departure from the fixed effects, on the linear predictor's scale.

        Parameters
        ----------
        level : float, default 0.95
            The probability inside the central interval.
        total : bool, default False
            Whether to give each group's own coefficient instead: its departure, plus the fixed
            coefficient and any terms that differ between groups.

        Returns
        -------
        DataFrame
            A row for each effect: `group`, `level`, `term`, `mean`, `sd`, `lower` and `upper`.
            If the model has several linear predictors, `parameter` comes first.

        Examples
        --------
        >>> import hierlearn as hl
        >>> puzzles = hl.datasets.load_puzzles()
        >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0).fit(puzzles)
        >>> model.group_effects().shape
        (12, 7)
        """
        return summaries.group_effects(self._posterior, level, total)

    def compare(self, *others: HierarchicalEstimator, **options: Any) -> pd.DataFrame:
        """`hierlearn.compare` of this model and others.

        Parameters
        ----------
        *others : estimators
            Its rivals, fitted unless `data` is given.
        **options
            Those of `hierlearn.compare`: `method`, `data`, `by`, `cv`, `max_refits`, `n_jobs`.

        Returns
        -------
        DataFrame
            A row for each model, best first.

        Examples
        --------
        >>> import hierlearn as hl
        >>> puzzles = hl.datasets.load_puzzles()
        >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0).fit(puzzles)
        >>> pooled = hl.HierarchicalNormal("RT ~ shape", random_state=0).fit(puzzles)
        >>> list(model.compare(pooled).index)
        ['RT ~ shape + (1|ID)', 'RT ~ shape']
        """
        return compare([self, *others], **options)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit to one netCDF file, for `hierlearn.load`.

        The file holds the training columns that the model uses, so share it as you would them.

        Parameters
        ----------
        path : str or path-like
            The file, which is replaced if it exists.

        Examples
        --------
        >>> from tempfile import TemporaryDirectory
        >>> import hierlearn as hl
        >>> puzzles = hl.datasets.load_puzzles()
        >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0).fit(puzzles)
        >>> with TemporaryDirectory() as folder:
        ...     model.save(f"{folder}/puzzles.nc")
        """
        posterior = self._posterior  # refuses an unfitted estimator
        file.write(path, Header.of(self), posterior)

    def _outcome(self) -> Outcome | None:
        try:
            return Outcome.parse(parse(self.formula)[0])
        except HierlearnError:  # fit will report it
            return None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if "posterior_" in vars(self):
            is_classifier = is_class(self.posterior_.model.family.response)
        else:
            is_classifier = (outcome := self._outcome()) is not None and self._predicts_classes(
                outcome
            )
        tags.estimator_type = "classifier" if is_classifier else "regressor"
        tags.classifier_tags = (
            ClassifierTags(multi_class=self._many_classes) if is_classifier else None
        )
        tags.regressor_tags = None if is_classifier else RegressorTags()
        tags.target_tags.required = True
        tags.target_tags.positive_only = self._positive_only
        tags.input_tags.allow_nan = self.missing == "drop"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "posterior_" in vars(self)

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        call = str(super().__repr__(N_CHAR_MAX))
        return (
            f"{call}\n# {display.status(self._posterior)}" if "posterior_" in vars(self) else call
        )

    def _repr_html_inner(self) -> str:
        if "posterior_" not in vars(self):
            return str(super()._repr_html_inner())
        return display.as_html(super().__repr__(), self._posterior)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        html = {"text/html": self._repr_html_inner()} if hasattr(self, "_repr_html_") else {}
        return {"text/plain": repr(self), **html}
