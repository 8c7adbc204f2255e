"""The scikit-learn estimator that every model extends. It only sequences the stages."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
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
from sklearn.utils import ClassifierTags, RegressorTags, Tags, check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from hierlearn.analysis import summaries
from hierlearn.arrays import Array, Arrays
from hierlearn.callers import called_from
from hierlearn.comparison.table import compare
from hierlearn.design.formula import Formula
from hierlearn.design.frames import as_frame, is_frame
from hierlearn.design.syntax import parse
from hierlearn.errors import DataError, FormulaError, HierlearnError
from hierlearn.family import Family, Outcome, Response
from hierlearn.io import file
from hierlearn.io.contents import Header
from hierlearn.io.datatree import inference_data
from hierlearn.model.pymc_graph import pymc_model
from hierlearn.model.tracing import Quantity
from hierlearn.model.training import ReadingRules
from hierlearn.prediction.population import EffectsMode, Population
from hierlearn.prediction.predictive import log_densities, summarise
from hierlearn.prediction.query import Query
from hierlearn.priors import Prior, with_prior
from hierlearn.resolution.definition import Definition
from hierlearn.sampling.diagnostics import Diagnostics
from hierlearn.sampling.posterior import Posterior
from hierlearn.sampling.schedule import sample_posterior
from hierlearn.sampling.settings import Settings


@dataclass(eq=False, repr=False)
class HierarchicalEstimator(BaseEstimator, ABC):
    """The options, methods and attributes that all of hierlearn's estimators share.

    Parameters
    ----------
    formula : str
        An lme4 formula, such as ``"y ~ cond + (1|subject)"``.
    priors : dict, "jzs" or None
        Priors or fixed values by term or parameter name. The rest keep their defaults.
    prior_scale : float
        Multiplies the default prior scale of every fixed effect.
    missing : {"raise", "drop"}
        Whether a row with a missing value is an error or is left out.
    draws, tune, chains : int
        Kept and warm-up iterations of each chain, and the number of chains.
    target_accept : float or None
        NUTS's target. With None, a run that does not converge is repeated more carefully.
    n_jobs : int or None
        Chains to run at once. None uses all cores, or one inside a parallel joblib loop.
    random_state : int, RandomState, Generator or None
        An integer gives the same draws every time.
    verbose : bool or None
        Whether to show progress. None shows it for long work in a terminal or notebook.

    Attributes
    ----------
    intercept_ : float
        The posterior mean of the first linear predictor's intercept, or 0.
    priors_ : DataFrame
        The priors in force.
    diagnostics_ : Diagnostics
        With `divergences`, `max_r_hat`, `min_ess`, `min_ess_tail` and `converged`.
    n_dropped_ : int
        Rows left out for missing values.
    classes_, success_
        For discrete responses: the columns of `predict_proba`, and the label that is a success.
    """

    formula: str = "y ~ ."
    _: KW_ONLY
    priors: Mapping[str, Prior | float] | str | None = None
    prior_scale: float = 1.0
    missing: str = "raise"
    draws: int = 1000
    tune: int | None = None
    chains: int = 4
    target_accept: float | None = None
    n_jobs: int | None = None
    random_state: Any = None
    verbose: bool | None = None

    _many_classes: ClassVar[bool] = False

    if TYPE_CHECKING:  # set by fit; as fields, they would be options
        posterior_: Posterior = field(init=False)
        fit_params_: dict[str, Any] = field(init=False)

    @abstractmethod
    def _family(self, outcome: Outcome, formula: Formula, table: pd.DataFrame) -> Family:
        """The model's statement. `table` has the formula's columns and `_columns`.

        Only the formula's right side may have gaps there.
        """

    def _columns(self, formula: Formula) -> Sequence[str]:
        """Columns that the model reads besides those of its formulas."""
        return ()

    def _predicts_classes(self, outcome: Outcome) -> bool:
        """Whether it will be a classifier, as far as can be told before it sees data."""
        return False

    def _placeholder(self, outcome: Outcome, rows: int, given: Mapping[str, float] | None) -> Array:
        """A valid response, to simulate from a table that has none, perhaps at `given` values."""
        if outcome.is_counts:
            return np.zeros(rows)
        if (success := self.get_params().get("success")) not in (None, 0, 1):
            return np.resize(np.array([f"not {success}", success], dtype=object), rows)
        return np.arange(rows) % 2 if self._predicts_classes(outcome) else np.arange(rows) + 1.0

    def fit(self, X: Any, y: Any = None) -> Self:
        """Sample the posterior. `y` stands for the response column, and wins over one in X."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        settings = self._settings()
        if called_from("sklearn.feature_selection._rfe") and parse(self.formula)[1].columns:
            raise FormulaError(
                "RFE numbers the columns anew at each step, so a formula cannot name any. Use "
                "'y ~ .', or SelectFromModel, which keeps the names."
            )
        posterior = sample_posterior(self.definition.build(X, y), settings)
        names = list(as_frame(X).columns)
        options = deepcopy(self.get_params())
        header = Header(type(self).__name__, options, len(names), names if is_frame(X) else None)
        # In one step, so that an interruption leaves nothing half done.
        self.__dict__.update(header.attributes, posterior_=posterior)
        if posterior.problem:
            warnings.warn(posterior.problem, ConvergenceWarning, stacklevel=2)
        return self

    def _settings(self) -> Settings:
        state = self.random_state
        if isinstance(state, np.random.Generator):
            seed = state.integers(2**31)
        else:
            seed = check_random_state(state).randint(2**31, dtype=np.int64)
        sampling = (self.draws, self.tune, self.chains, self.target_accept)
        return Settings(*sampling, self.n_jobs, self.verbose, int(seed))

    @property
    def definition(self) -> Definition:
        """What the options say about the model: `build(X, y)` gives it without sampling."""
        rules = ReadingRules(self.formula, self._columns, self._family, self.missing)
        return Definition(rules, self.priors, self.prior_scale, self._placeholder)

    @property
    def _posterior(self) -> Posterior:
        check_is_fitted(self)
        return self.posterior_

    @property
    def _response(self) -> Response:
        return self._posterior.model.family.response

    @property
    def diagnostics_(self) -> Diagnostics:
        """Whether the fit converged, and a record of each run that it made."""
        return self._posterior.diagnostics

    @property
    def priors_(self) -> pd.DataFrame:
        """The priors in force: each `prior`, what it `applies_to`, and its `source`."""
        return self._posterior.model.priors

    @property
    def n_dropped_(self) -> int:
        """The number of rows left out for missing values."""
        return self._posterior.model.training.dropped

    @property
    def classes_(self) -> Array:
        """For a discrete response, the columns of `predict_proba`."""
        if (classes := self._response.classes) is None:
            raise AttributeError("Only a discrete response has classes_.")
        return classes

    @property
    def success_(self) -> Any:
        """For successes and failures, the label or the column that counts as a success."""
        if (success := self._response.success) is None:
            raise AttributeError("Only a response of successes and failures has success_.")
        return success

    @property
    def intercept_(self) -> float:
        """The posterior mean of the first linear predictor's intercept, or 0."""
        return summaries.coefficient_means(self._posterior)[0]

    @property
    def coef_(self) -> Array:
        """Posterior means of the fixed coefficients other than `intercept_`, in summary order."""
        means = summaries.coefficient_means(self._posterior)[1]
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
        """For each column of X, the SD that its terms and groups give the linear predictors."""
        return summaries.importances(self._posterior, self._features)

    def set_params(self, **params: Any) -> Self:
        """As usual; `priors__Days` sets one prior, and `priors__Days__sigma` one argument."""
        nested = {key: params.pop(key) for key in list(params) if key.startswith("priors__")}
        super().set_params(**params)
        for key, value in nested.items():
            self.priors = with_prior(self.priors, key.removeprefix("priors__"), value)
        return self

    @property
    def idata_(self) -> xr.DataTree:
        """The draws as a DataTree for ArviZ, made anew each time it is asked for."""
        return inference_data(self._posterior)

    @property
    def model_(self) -> pm.Model:
        """The model as a plain PyMC graph, made anew each time it is asked for."""
        return pymc_model(self._posterior.model)

    def _query(self, X: Any, y: Any = None, **options: Any) -> Query:
        training = self._posterior.model.training
        if not is_frame(X) and (width := as_frame(X).shape[1]) != self.n_features_in_:
            raise DataError(
                f"X has {width} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return Query.read(training, X, y, drop=self.missing == "drop", **options)

    def _summarise(
        self,
        query: Query,
        effects: EffectsMode,
        reduce: Callable[[Arrays, Arrays], Array],
        quantity: Quantity = "distribution",
        steady: bool = False,
    ) -> Array:
        population = Population.of(self._posterior, effects, steady=steady)
        return summarise(population, query.table, quantity, reduce)

    def _estimates(self, query: Query, effects: EffectsMode) -> Array:
        response = self._response
        return self._summarise(query, effects, response.estimate, steady=response.is_logged)

    def predict(self, X: Any, effects: EffectsMode = "fitted") -> Array:
        """The posterior predictive mean in the response column's units, or the likeliest class.

        `effects="fitted"` uses known groups' effects and integrates over those of new groups,
        `"average"` integrates over all, and `"typical"` sets all to zero.
        """
        query = self._query(X, effects=effects)
        response = self._response
        return query.aligned(response.present(self._estimates(query, effects)))

    def _has_classes(self) -> bool:
        if "posterior_" in vars(self):
            return self._response.classes is not None
        outcome = self._outcome()
        return outcome is not None and (outcome.is_counts or self._predicts_classes(outcome))

    @available_if(_has_classes)
    def predict_proba(self, X: Any, effects: EffectsMode = "fitted") -> Array:
        """The probability of each of `classes_`; for counts, of failure and success."""
        query = self._query(X, effects=effects, counted=False)
        response = self._response
        return query.aligned(
            self._summarise(query, effects, lambda own, _: response.probabilities(own))
        )

    @available_if(_has_classes)
    def predict_log_proba(self, X: Any, effects: EffectsMode = "fitted") -> Array:
        """The log of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.predict_proba(X, effects)))

    def predict_interval(
        self, X: Any, level: float = 0.95, effects: EffectsMode = "fitted"
    ) -> pd.DataFrame:
        """The `lower` and `upper` ends of a central interval for a new observation."""
        query, ends = self._query(X, effects=effects), summaries.tails(level)
        response = self._response

        def quantiles(distribution: Arrays, context: Arrays) -> Array:
            return np.column_stack([response.quantile(distribution, context, end) for end in ends])

        lower, upper = map(response.present, self._summarise(query, effects, quantiles).T)
        return query.frame({"lower": lower, "upper": upper})

    def predict_parameters(self, X: Any, effects: EffectsMode = "fitted") -> pd.DataFrame:
        """The posterior mean of each model parameter on its natural scale."""
        query = self._query(X, effects=effects, counted=False)

        def means(described: Arrays, _: Arrays) -> Array:
            return np.column_stack([draws.mean(axis=1) for draws in described.values()])

        names = self._posterior.model.graph("describe").outputs
        found = dict(zip(names, self._summarise(query, effects, means, "describe").T, strict=True))
        return summaries.naming_success(query.frame(found), self._posterior.model)

    def log_density(self, X: Any, y: Any = None, effects: EffectsMode = "fitted") -> Array:
        """The log predictive density of each row, on the scale of the response column."""
        query = self._query(X, y, observed=True, effects=effects)
        return query.aligned(log_densities(Population.of(self._posterior, effects), query.table))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R^2 for a regressor, accuracy for a classifier. See also `hierlearn.log_score`."""
        query, family = self._query(X, y, observed=True), self._posterior.model.family
        weights = query.weights(family, sample_weight)
        actual, predicted = (
            family.response.read(query.table)["value"],
            self._estimates(query, "fitted"),
        )
        if family.response.is_class:
            return float(np.average(actual == predicted, weights=weights))
        return float(r2_score(actual, predicted, sample_weight=weights))

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Each parameter's posterior mean, SD, central interval, ESS and R-hat."""
        return summaries.summary(self._posterior, level)

    def group_effects(self, level: float = 0.95) -> pd.DataFrame:
        """Each group's departure from the fixed effects, on the linear predictor's scale."""
        return summaries.group_effects(self._posterior, level)

    def compare(self, *others: "HierarchicalEstimator", **options: Any) -> pd.DataFrame:
        """`hierlearn.compare` with this model first."""
        return compare([self, *others], **options)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one netCDF file for `hierlearn.load`. It holds the training columns."""
        posterior, names = self._posterior, getattr(self, "feature_names_in_", None)
        header = Header(
            type(self).__name__,
            self.fit_params_,
            self.n_features_in_,
            None if names is None else list(names),
        )
        file.write(path, header, posterior)

    def _outcome(self) -> Outcome | None:
        try:
            return Outcome.parse(parse(self.formula)[0])
        except HierlearnError:  # fit will report it
            return None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if "posterior_" in vars(self):
            is_class = self.posterior_.model.family.response.is_class
        else:
            is_class = (outcome := self._outcome()) is not None and self._predicts_classes(outcome)
        tags.estimator_type = "classifier" if is_class else "regressor"
        tags.classifier_tags = ClassifierTags(multi_class=self._many_classes) if is_class else None
        tags.regressor_tags = None if is_class else RegressorTags()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = self.missing == "drop"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "posterior_" in vars(self)

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        call = str(super().__repr__(N_CHAR_MAX))
        return (
            f"{call}\n# {summaries.status(self._posterior)}" if "posterior_" in vars(self) else call
        )

    def _html_repr(self) -> str:
        if "posterior_" not in vars(self):
            return str(super()._html_repr())
        return summaries.as_html(super().__repr__(), self._posterior)
