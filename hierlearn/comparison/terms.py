"""A Bayes factor for each fixed term."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hierlearn.analysis import summaries
from hierlearn.comparison.marginal import marginal_likelihood
from hierlearn.comparison.results import MarginalLikelihood
from hierlearn.comparison.slopes import missing_slopes
from hierlearn.design.coding import Atom
from hierlearn.design.degrees import degrees
from hierlearn.design.formula import Formula, GroupTerm, Term, term_label
from hierlearn.errors import ComparisonError, check_choice, listing
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model
from hierlearn.model.predictor import Predictor
from hierlearn.parallel import run_jobs
from hierlearn.prediction.predictive import log_likelihood
from hierlearn.resolution.centring import Centred
from hierlearn.resolution.coefficients import centred_terms
from hierlearn.resolution.hypothesis import Hypothesis
from hierlearn.resolution.resolve import default_model
from hierlearn.resolution.rows import ParameterRows
from hierlearn.resolution.user_priors import UserPriors
from hierlearn.sampling.posterior import Posterior
from hierlearn.sampling.schedule import sample_posterior
from hierlearn.wrappers import Estimator, posterior_of, unwrapped

MOST_SLOPES = 12  # to add for all terms together; with more, each test gets its own alone


def term_tests(
    model: Estimator,
    prior_scales: Sequence[float] | None = None,
    *,
    terms: str | Sequence[str] | None = None,
    slopes: str = "auto",
    intercept: float | None = None,
    parameter: str | None = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """The Bayes factor for each fixed term as a whole, against the model in which it is zero.

    The null keeps every other term, interactions too. So a main effect is tested on average over
    the other factors' levels, with numbers at their means.

    Parameters
    ----------
    model : fitted estimator
        One of hierlearn's, or a search over one.
    prior_scales : list of float, optional
        Values of `prior_scale` to repeat the tests at; by default the model's own.
    terms : str or list of str, optional
        The rows to compute; by default all. Each takes a fit or two.
    slopes : {"auto", "as_written"}, default "auto"
        With "auto", if a term varies within a group, with replication, and has no slope there,
        both models get one.
    intercept : float, optional
        Adds the row "Intercept", which tests the grand mean against this value on the scale of
        the linear predictor. A model with no other term is tested against 0.
    parameter : str, optional
        The one linear predictor whose terms to test; by default all.
    n_jobs : int, optional
        Fits to run at once, through joblib.

    Returns
    -------
    DataFrame
        Indexed by term: `prior_scale`, `log_bf` (positive favours the term), `log_bf_se`, `bf`,
        its reciprocal `bf01`, `reliable`, the two models `full` and `null`, and a `note`.

    Examples
    --------
    >>> import hierlearn as hl
    >>> puzzles = hl.datasets.load_puzzles()
    >>> model = hl.HierarchicalNormal("RT ~ shape*color + (1|ID)", random_state=0).fit(puzzles)
    >>> list(hl.term_tests(model, slopes="as_written").index)
    ['shape', 'color', 'shape:color']
    """
    model = unwrapped(model)
    check_choice("slopes", slopes, ("auto", "as_written"))
    if not (intercept is None or (isinstance(intercept, Real) and math.isfinite(intercept))):
        raise ComparisonError(f"intercept must be the null value, a number, not {intercept!r}.")
    posterior, options = posterior_of(model), model.fit_params_
    scales = [options["prior_scale"]] if prior_scales is None else np.ravel(prior_scales).tolist()
    tests = list(_tests(posterior.model, slopes == "auto", intercept, parameter))
    if terms is not None:
        wanted = [terms] if isinstance(terms, str) else list(terms)
        for name in wanted or [""]:
            check_choice("A term", name, [test.label for test in tests])
        tests = [test for test in tests if test.label in wanted]
    sides = {(test, scale): test.sides(scale) for test in tests for scale in scales}
    distinct = list(dict.fromkeys(side for pair in sides.values() for side in pair))
    jobs = [(posterior, options["priors"], side, number) for number, side in enumerate(distinct)]
    found = run_jobs(_evidence, jobs, "Testing terms", posterior.settings.verbose, n_jobs)
    results, rows = dict(zip(distinct, found, strict=True)), []
    user_priors = UserPriors(options["priors"], options["prior_scale"], strict=False)
    is_current = _has_these_priors(posterior, default_model(posterior.model.training, user_priors))
    for (test, scale), pair in sides.items():
        full, null = (results[side] for side in pair)
        notes, problem = test.notes(prior_scales is not None), test.problem or null.problem
        null = replace(null, problem=problem)
        (null if problem else full).warn(f"The test of {test.label!r}")
        if not is_current:
            notes.append("tested under today's default priors, not those in priors_")
        described = {"full": test.full, "null": test.null, "note": "; ".join(notes)}
        rows.append(
            {"term": test.label, "prior_scale": scale} | _bayes_factor(full, null) | described
        )
    return summaries.naming_success(pd.DataFrame(rows).set_index("term"), posterior.model)


def _bayes_factor(full: MarginalLikelihood, null: MarginalLikelihood) -> dict[str, Any]:
    log_bf = full.value - null.value
    with np.errstate(over="ignore"):
        bf, bf01 = np.exp([log_bf, -log_bf])
    return {
        "log_bf": log_bf,
        "log_bf_se": math.hypot(full.se, null.se),
        "bf": bf,
        "bf01": bf01,
        "reliable": full.reliable and null.reliable,
    }


class _Side(NamedTuple):
    """One model to fit. `formulas` holds that of each linear predictor."""

    formulas: tuple[Formula, ...]
    scale: float
    hypothesis: Hypothesis | None


@dataclass(eq=False)
class _Test:
    model: Model
    predictor: Predictor
    rows: ParameterRows
    centred: Centred
    hypothesis: Hypothesis
    missing: Mapping[Term, Mapping[GroupTerm, str]]  # the slopes that each term lacks
    adds_slopes: bool

    def __post_init__(self) -> None:
        self.term, coding = self.hypothesis.term, self.predictor.design.fixed
        self.label = self.predictor.parameter.full_name(term_label(self.term))
        self.atoms = [atom for atom in coding.atoms if self.hypothesis.covers(atom)]
        # Another term's missing slope would inflate the noise that this one is judged against.
        everything = {group for slopes in self.missing.values() for group in slopes}
        is_affordable = self.adds_slopes and len(everything) <= MOST_SLOPES
        self.sloped = [
            t for t, slopes in self.missing.items() if slopes and (is_affordable or t == self.term)
        ]
        added = dict.fromkeys(group for term in self.sloped for group in self.missing[term])
        self.formula = self.predictor.design.formula.adding(*added if self.adds_slopes else ())
        self.containing = [atom for atom in coding.atoms if self._is_within(atom)]
        places = np.concatenate([atom.places for atom in self.atoms])
        effects = self.centred.from_reported[places] * self.centred.sizes[places, None]
        self.width = len(places)
        self.undetermined = np.linalg.matrix_rank(effects @ self.predictor.undetermined, 1e-5)

    def _is_within(self, atom: Atom) -> bool:
        return atom not in self.atoms and degrees(self.term) < degrees(atom.variables)

    def sides(self, scale: float) -> tuple[_Side, _Side]:
        formulas = tuple(
            (self.model.training.formulas | {self.predictor.name: self.formula}).values()
        )
        alternative = None if self.term else replace(self.hypothesis, is_null=False)
        return _Side(formulas, scale, alternative), _Side(formulas, scale, self.hypothesis)

    def _text(self, formula: Formula) -> str:
        parameter, outcome = self.predictor.parameter, self.model.family.response.outcome
        return f"{parameter.name if parameter.prefixed else outcome.node.text} ~ {formula.text}"

    @property
    def full(self) -> str:
        return self._text(self.formula)

    @property
    def null(self) -> str:
        if not self.term:
            return f"{self.full}, with the mean at {self.hypothesis.value:g}"
        if self.containing:  # a formula without the term would hand its columns to these
            return f"{self.full}, with {term_label(self.term)} at 0 on average"
        terms = tuple(other for other in self.formula.terms if other != self.term)
        mean = self.predictor.design.fixed.atom(())
        return self._text(
            replace(self.formula, terms=((),) * bool(mean and mean.term == self.term) + terms)
        )

    @property
    def problem(self) -> str | None:
        # A main effect that needs an empty cell leans on its interaction's prior.
        if self.undetermined < self.width and not (self.undetermined and self.containing):
            return None
        return "It is not estimable, for empty cells or collinear columns, so the priors decide."

    def notes(self, rescaled: bool) -> list[str]:
        notes = []
        slopes = ", and for ".join(
            f"{term_label(term)} within {' and '.join(dict.fromkeys(self.missing[term].values()))}"
            for term in self.sloped
        )
        if slopes and self.adds_slopes:
            notes.append(f"both models got a slope for {slopes}")
        elif slopes:
            varying = slopes.replace(" within ", " varies within ", 1)
            notes.append(f"{varying} but has no slope there, which can overstate the evidence")
        if self.problem:
            notes.append("not estimable")
        if not self.term and (link := self.predictor.parameter.link).name != "identity":
            natural = link.natural(np.array([self.hypothesis.value])).item()
            notes.append(f"the null is on the {link.name} scale, and stands for {natural:.3g}")
        elif not self.term and self.model.family.response.is_logged:
            notes.append(f"the null is a value of {self.model.family.response.outcome.node.text}")
        averaged = {node for atom in self.containing for node in atom.numerics} - {*self.term}
        if binary := sorted(node.label for node in averaged & self.centred.two_valued):
            notes.append(f"both values of {listing(binary)} weigh equally")
        first = self.predictor.coefficient_names[self.atoms[0].span.start]
        if rescaled and {self.label, first} & {*self.model.priors.query("source == 'user'").index}:
            notes.append("its prior was given, so prior_scale does not change it")
        return notes


def _tests(
    model: Model, adds_slopes: bool, intercept: float | None, parameter: str | None
) -> Iterator[_Test]:
    predictors = [predictor for predictor in model.predictors if not predictor.parameter.auxiliary]
    if parameter is not None:
        check_choice("parameter", parameter, [predictor.name for predictor in predictors])
        predictors = [predictor for predictor in predictors if predictor.name == parameter]
    terms: dict[str, list[Term]] = {
        predictor.name: [term for term in predictor.design.formula.terms if term]
        for predictor in predictors
    }
    with_mean = [predictor for predictor in predictors if predictor.design.fixed.atom(())]
    if intercept is None:
        # Zero is no natural null for a rate or a starting level, so those must be asked for.
        with_mean = [
            predictor
            for predictor in with_mean
            if not (predictor.parameter.prefixed or any(terms.values()))
        ]
    elif not with_mean:
        raise ComparisonError("The model has no intercept to test.")
    for predictor in with_mean:
        terms[predictor.name].insert(0, ())
    if not any(terms.values()):
        raise ComparisonError(
            "The model has no fixed term to test. To test a mean, pass intercept=."
        )
    for predictor in (each for each in predictors if terms[each.name]):
        rows = ParameterRows.learn(model.training, predictor.parameter, model.layout)
        centred = centred_terms(rows, model.specification.is_jzs)
        missing = {
            term: missing_slopes(
                rows, [atom for atom in rows.design.fixed.atoms if atom.term == term]
            )
            for term in terms[predictor.name]
        }
        for term in terms[predictor.name]:
            hypothesis = Hypothesis(
                predictor.name, term, True, 0.0 if term else float(intercept or 0)
            )
            yield _Test(model, predictor, rows, centred, hypothesis, missing, adds_slopes)


def _has_these_priors(posterior: Posterior, model: Model) -> bool:
    fitted, some = posterior.model, posterior.draws[:3]
    if model.specification.priors != fitted.specification.priors or model.names != fitted.names:
        return False
    return bool(np.allclose(some.log_prior(model), some.log_prior(fitted)))


def _evidence(posterior: Posterior, priors: Any, side: _Side, number: int) -> MarginalLikelihood:
    training = posterior.model.training
    training = replace(training, formulas=dict(zip(training.formulas, side.formulas, strict=True)))
    try:
        model = default_model(
            training, UserPriors(priors, side.scale, strict=False), side.hypothesis
        )
    except ComparisonError as error:
        return MarginalLikelihood(math.nan, math.nan, problem=str(error))
    if side.hypothesis is None and _has_these_priors(posterior, model):
        return marginal_likelihood(posterior)
    if not model.parameter_count:
        nothing = Draws.from_reported(model, 1, {}, model.coefficients(np.empty((0, 1))), [])
        return MarginalLikelihood(log_likelihood(model, nothing), 0.0)
    seed = int(posterior.generator(f"term test {number}").integers(2**31))
    return marginal_likelihood(
        sample_posterior(model, replace(posterior.settings, seed=seed, verbose=False))
    )
