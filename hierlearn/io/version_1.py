"""The migration of format version 1, which saved a fit's options but not its priors.

So the defaults of that time are kept here, and nowhere else. Nothing in this file may follow
today's defaults.
"""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hierlearn.arrays import Array, PandasSeries
from hierlearn.design.coding import Coding, cross
from hierlearn.design.expressions import Scope
from hierlearn.design.labels import Levels
from hierlearn.design.numerals import check_not_numbers
from hierlearn.design.row_marks import RowMarks
from hierlearn.errors import DataError
from hierlearn.family import Binary, Continuous, Parameter, Ratings
from hierlearn.family.classes import success_of
from hierlearn.io.columns import restored_column
from hierlearn.io.fingerprint import checked_posterior
from hierlearn.model.covariance import Covariance
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model
from hierlearn.model.reading import read_training
from hierlearn.model.specification import CoefficientPrior, Competitor
from hierlearn.model.training import Training
from hierlearn.priors import DefaultPriors, Prior
from hierlearn.resolution.centring import Centred
from hierlearn.resolution.coefficient_builder import CoefficientPriorBuilder
from hierlearn.resolution.covariances import CovarianceBuilder
from hierlearn.resolution.resolve import resolve
from hierlearn.resolution.rows import ParameterRows
from hierlearn.resolution.user_priors import UserPriors
from hierlearn.sampling.nuts import STATISTICS
from hierlearn.sampling.posterior import Posterior

ESTIMATORS = (
    "HierarchicalNormal",
    "HierarchicalBinomial",
    "DualProcessRecognition",
    "EstesLearning",
    "MassAtChance",
)
# The grand mean's centre and spread, and the unit.
SCALES = {
    "new": (0, 1, 0.6),
    "old": (0, 1, 0.6),
    "recollection": (0, 1, 0.6),
    "old_sd": (0, 0.3, 0.2),
    "start": (0, 1.5, 1.0),
    "end": (0, 1.5, 1.0),
    "rate": (-1.5, 1.2, 1.0),
    "ability": (0, 0.8, 0.5),
    "slope": (0, 0.5, 0.4),
}


def _source(description: dict[str, Any], arrays: dict[str, Array]) -> pd.DataFrame:
    """The training columns."""
    columns = description["columns"]
    numbers = _each(arrays, "column", columns)
    found = {name: restored_column(columns[name], numbers[name]) for name in columns}
    # The fit took this text for labels, whatever today's checks would make of it.
    return pd.DataFrame({name: _declared(values) for name, values in found.items()})


def _declared(values: Any) -> Any:
    if values.dtype.kind == "f" and 2**53 <= np.nan_to_num(np.abs(values)).max() < 2**63:
        # They may be ids, which floats this long no longer can be.
        return pd.array(values, "Int64") if not np.nan_to_num(values % 1).any() else values
    is_text = values.dtype == object and pd.api.types.infer_dtype(values) == "string"
    return pd.Categorical(values) if is_text and _is_refused(pd.Series(values).dropna()) else values


def _is_refused(values: PandasSeries) -> bool:
    try:
        check_not_numbers(values.astype(object), "")
        Levels.learn(values.astype(object), "")
    except DataError:
        return True
    return False


def _each(arrays: dict[str, Array], prefix: str, keys: Collection[Any]) -> dict[Any, Array]:
    return {key: arrays[f"{prefix}_{place}"] for place, key in enumerate(keys)}


def read(description: dict[str, Any], arrays: dict[str, Array], estimator: Any) -> Posterior:
    """Also sets the estimator's options to those that now give the saved model's structure."""
    source = _source(description, arrays)
    kinds = {base.__name__ for base in type(estimator).__mro__}
    kind = next((name for name in ESTIMATORS if name in kinds), None)
    estimator.set_params(**_options(kind, estimator, source))
    rules, positions = replace(estimator.definition.rules, correlated=False), arrays["positions"]
    training = read_training(rules, source, to_fit=False)
    training = replace(
        training,
        table=training.table.set_axis(positions[training.table.index]),
        source=training.source.set_axis(positions),
        marks=RowMarks(arrays["row_labels"]),
        dropped=description["dropped"],
        parameters=[
            replace(parameter, priors=_defaults(kind, parameter, training))
            for parameter in training.parameters
        ],
    )
    user_priors = UserPriors(estimator.priors, estimator.prior_scale, strict=False)
    scalars = {}
    if kind and isinstance(response := training.family.response, Continuous):
        spread = response.centre_and_spread(training.table, training.formula)[1]
        scalars = {"sigma": Prior("HalfStudentT", nu=4.0, sigma=spread)}
    model = Model.build(
        resolve(training, user_priors, _coefficients, _covariance, scalars, _Scope), training
    )
    draws = Draws.from_reported(
        model,
        description["settings"]["draws"] * description["settings"]["chains"],
        _each(arrays, "hyperparameter", description["hyperparameters"]),
        _each(arrays, "coefficients", description["predictors"]),
        list(_each(arrays, "effects", model.effects).values()),
    )
    statistics = _each(
        arrays, "statistic", [STATISTICS.get(n, n) for n in description["statistics"]]
    )
    return checked_posterior(model, draws, statistics, description)


class _Scope(Scope):
    most_cells = 500_000_000

    def learn(self, name: str, x: Array, counts: Array, options: dict[str, Any]) -> Any:
        """A spline's knots lay at the quantiles of all values, also those outside its boundary."""
        if name == "bs" and options.get("df") and options.get("boundary_knots"):
            free = super().learn(name, x, counts, options | {"boundary_knots": None})
            inner = free.knots[free.degree + 1 : -free.degree - 1]
            options = options | {"df": None, "knots": inner}
        return super().learn(name, x, counts, options)


def _options(kind: str | None, estimator: Any, source: pd.DataFrame) -> dict[str, Any]:
    """The choices that version 1 made silently, where today's would differ."""
    options: dict[str, Any] = {}
    if kind in ("DualProcessRecognition", "EstesLearning"):
        options["correlated"] = False
    if kind == "DualProcessRecognition" and estimator.process == "unequal_variance":
        options["old_sd"] = estimator.old_sd or "~ 1"
    if kind not in ("HierarchicalBinomial", "EstesLearning"):
        return options
    training = estimator.definition.read(source)
    for parameter in training.parameters if kind == "EstesLearning" else ():
        formula = training.formulas[parameter.name]
        if formula.implied:
            options[parameter.name] = f"~ {formula.as_written().text}"
    response = training.family.response
    if isinstance(response, Binary) and response.levels.labels != (0, 1):
        last = pd.factorize(training.table[response.outcome.name], sort=True)[1][-1]
        if last != success_of(response):
            options["success"] = last
    return options


def _defaults(kind: str | None, parameter: Parameter, training: Training) -> DefaultPriors:
    response = training.family.response
    if kind is None or not (
        parameter.name in (*SCALES, "mean", "probability") or parameter.auxiliary
    ):  # the user's own model, whose defaults are its own
        noise = getattr(training.family, "residual_sd", parameter.priors.noise)
        return replace(parameter.priors, noise=noise)
    if isinstance(response, Continuous) and parameter.name != "rate":
        centre, spread = response.centre_and_spread(training.table, training.formula)
        if kind == "HierarchicalNormal":
            mean = Prior("Normal", mu=centre, sigma=2.5 * spread)
            return DefaultPriors(mean, spread, 0.5, math.sqrt(2) / 4, 1, "sigma", True)
        return replace(_student(centre, 2.5 * spread, spread), centred_on_data=True)
    if parameter.name == "probability":
        unit = 0.6 if parameter.link.name == "probit" else 1.0
        return _student(0, 1.5 * unit, unit)
    if isinstance(response, Ratings) and parameter.auxiliary:
        return _student(math.log(4 / len(response.scale)), 0.7, 0.5)
    return _student(*SCALES[parameter.name])


def _student(centre: float, spread: float, unit: float) -> DefaultPriors:
    mean = Prior("StudentT", nu=4.0, mu=float(centre), sigma=float(spread))
    return DefaultPriors(mean, unit, 1.0, 0.7, 4.0)


def _centred(coding: Coding, reported: Array, rows: ParameterRows) -> Centred:
    """Each atom's product of numbers was centred as a whole."""
    columns, shares = reported @ np.linalg.inv(coding.to_atoms), rows.shares
    moved, sizes = np.zeros((len(coding), len(coding))), np.ones(len(coding))
    for atom in (atom for atom in coding.atoms if atom.numerics):
        each = [rows.scope.numbers(node) for node in atom.variables if node in atom.numerics]
        numbers = cross(each, len(shares))[:, coding.positions(atom.variables, atom.numerics)]
        raw_size = np.sqrt(shares @ numbers**2)
        if partner := coding.atom(atom.factors):
            means = shares @ numbers
            numbers = numbers - means
            partners = partner.span.start + coding.positions(atom.variables, atom.factors)
            columns[:, atom.places] -= columns[:, partners] * means
            moved[partners, atom.places] = means
        if (intercept := coding.atom(())) and atom.factors:
            means = shares @ columns[:, atom.places]
            columns[:, atom.places] -= means
            moved[intercept.span.start, atom.places] = means
        size = np.sqrt(shares @ numbers**2)
        sizes[atom.places] = np.where(
            size > 1e-12 * raw_size, size, np.where(raw_size, raw_size, 1)
        )
    return Centred(coding.to_atoms + moved @ coding.to_atoms, columns, sizes, frozenset())


def _coefficients(rows: ParameterRows, user_priors: UserPriors) -> CoefficientPrior:
    """All numeric terms shared one g, and a normal model's unit was the SD of a whole row."""
    coding, defaults, full_name = rows.design.fixed, rows.parameter.priors, rows.parameter.full_name
    centred = _centred(coding, rows.matrices.fixed, rows)
    builder = CoefficientPriorBuilder(rows.parameter, centred.from_reported, user_priors)
    unit: dict[str, Any] = {"noise": defaults.noise or defaults.unit}
    if defaults.noise and not user_priors.is_jzs:
        unit["competitors"] = tuple(
            Competitor(place, (slopes.T * rows.shares) @ slopes, 1.0)
            for place, slopes in enumerate(rows.matrices.slopes)
        )
    given = {term for term in coding.terms if builder.add_given(coding, term)}
    atoms = [atom for atom in coding.atoms if atom.term not in given]
    for atom in atoms:
        if not atom.variables:
            builder.add_mean(atom.places)
        elif not atom.numerics:
            scale = defaults.factor_scale
            text = builder.add_effects(atom.label, atom.places, scale, defaults.tails, **unit)
            user_priors.record(full_name(atom.label), text, "sum-to-zero contrasts", user=False)
    if numeric := [atom for atom in atoms if atom.numerics]:
        places, scale = np.concatenate([atom.places for atom in numeric]), defaults.numeric_scale
        builder.whiten(places, centred.columns[:, places], centred.sizes[places], rows.shares)
        text = builder.add_effects("numeric terms", places, scale, defaults.tails, **unit)
        for atom in numeric:
            on = "all numeric columns, centred and whitened"
            user_priors.record(full_name(atom.label), text, on, user=False)
    return builder.finish()


def _covariance(rows: ParameterRows, place: int, user_priors: UserPriors) -> Covariance:
    """Under || nothing was recoded, and under | everything was, into atoms."""
    builder = CovarianceBuilder(rows, place, user_priors)
    if user_priors.is_jzs:
        return builder.jzs()
    if builder.any_given or not builder.design.correlated:
        return builder.as_reported()
    coding = builder.design.coding
    centred, labels, sizes = _centred(coding, builder.slopes, rows), [], []
    for atom in coding.atoms:
        numbers = coding.positions(atom.variables, atom.numerics)
        squares = rows.shares @ centred.columns[:, atom.places] ** 2
        for number, floor in zip(numbers, centred.sizes[atom.places], strict=True):
            labels.append(f"{atom.label}[{number + 1}]" if numbers.any() else atom.label)
            size = math.sqrt(squares[numbers == number].mean())
            sizes.append(size if size > 1e-7 * floor else floor)
    on = "centred numbers and sum-to-zero contrasts"
    return builder.recoded(np.linalg.inv(centred.from_reported), labels, sizes, on)
