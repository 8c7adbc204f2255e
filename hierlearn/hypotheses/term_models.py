"""The two models that the test of a fixed term compares."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hierlearn.arrays import Array
from hierlearn.checks.missing_slopes import MOST_SLOPES, Missing, groupings_of, missing_terms
from hierlearn.design.coding import Atom
from hierlearn.design.degrees import degrees
from hierlearn.design.formula import Formula, Term, term_label
from hierlearn.errors import ComparisonError, check_choice, listing
from hierlearn.hypotheses.recoding import in_terms_of
from hierlearn.model.draws import Draws
from hierlearn.model.model import Model
from hierlearn.model.predictor import Predictor
from hierlearn.model.training import Training
from hierlearn.resolution.centring import Centred
from hierlearn.resolution.coefficients import centred_terms
from hierlearn.resolution.hypothesis import Hypothesis
from hierlearn.resolution.resolve import default_model
from hierlearn.resolution.rows import ParameterRows
from hierlearn.resolution.user_priors import UserPriors

FIRST_SLOPE_TAG = 1000  # past the places of written group terms


@dataclass(frozen=True)
class Side:
    """One model to fit. `formulas` holds that of each linear predictor."""

    training: Training = field(compare=False)
    formulas: tuple[tuple[str, Formula], ...]
    scale: float
    hypothesis: Hypothesis | None

    def with_formula(self, name: str, formula: Formula) -> Side:
        return replace(self, formulas=tuple((dict(self.formulas) | {name: formula}).items()))

    def build(self, priors: Any) -> Model:
        training = replace(self.training, formulas=dict(self.formulas))
        user_priors = UserPriors(priors, self.scale, strict=False)
        return default_model(training, user_priors, self.hypothesis)


@dataclass(eq=False)
class TermTest:
    """`model` is the user's, or that one restated in terms of a combination."""

    model: Model
    predictor: Predictor
    rows: ParameterRows
    centred: Centred
    hypothesis: Hypothesis
    missing: Mapping[Term, Sequence[Missing]]  # the group terms that each term lacks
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
        self.supplied = list(added) if self.adds_slopes else []
        self._added = [missing.group for missing in self.supplied]
        self._parts = list(self.model.family.combinations.get(self.predictor.name, ()))
        if self._parts:  # a combination's slope is as free as its parts' would be
            self._added = [replace(g, tag=n) for n, g in enumerate(self._added, FIRST_SLOPE_TAG)]
        self.formula = self.predictor.design.formula.adding(*self._added)
        self.containing = [atom for atom in coding.atoms if self._is_within(atom)]
        places = np.concatenate([atom.places for atom in self.atoms])
        effects = self.centred.from_reported[places] * self.centred.sizes[places, None]
        self.width = len(places)
        self.undetermined = np.linalg.matrix_rank(effects @ self.predictor.undetermined, 1e-5)

    def _is_within(self, atom: Atom) -> bool:
        return atom not in self.atoms and degrees(self.term) < degrees(atom.variables)

    def sides(self, scale: float) -> tuple[Side, Side]:
        """The full model and the null."""
        training = self.model.training
        formulas = training.formulas | {self.predictor.name: self.formula}
        for name in self._parts[1:]:
            known = {*formulas[name].columns}
            shared = (g for g in self._added if {*Formula((), (g,)).columns} <= known)
            formulas[name] = formulas[name].adding(*shared)
        alternative = None if self.term else replace(self.hypothesis, is_null=False)
        full = Side(training, tuple(formulas.items()), scale, alternative)
        return full, replace(full, hypothesis=self.hypothesis)

    @property
    def sign(self) -> float:
        """Of a one-column term's coefficient in the centred coding, as against the reported one."""
        return self.centred.effect(self.predictor.design.fixed, self.atoms[0])[1]

    def effect(self, draws: Draws) -> Array:
        """A one-column term's departure from the null, in the centred coding."""
        row = self.centred.from_reported[self.atoms[0].span.start]
        return np.asarray(row @ draws.coefficients[self.predictor.name] - self.hypothesis.value)

    def _text(self, formula: Formula) -> str:
        parameter, outcome = self.predictor.parameter, self.model.family.response.outcome
        return f"{parameter.name if parameter.prefixed else outcome.node.text} ~ {formula.text}"

    @property
    def wording(self) -> dict[str, str]:
        """For the text of each added group term, what it is in the user's own names."""
        return {missing.group.text: missing.in_words for missing in self.supplied}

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
        groups = {
            term: dict.fromkeys(x.grouping.name for x in self.missing[term] if x.slope)
            for term in self.sloped
        }
        slopes = ", and for ".join(
            f"{term_label(term)} within {' and '.join(names)}"
            for term, names in groups.items()
            if names
        )
        if slopes and self.adds_slopes:
            notes.append(f"both models got a slope for {slopes}")
        elif slopes:
            varying = slopes.replace(" within ", " varies within ", 1)
            notes.append(f"{varying} but has no slope there, which can overstate the evidence")
        if self.problem:
            notes.append("not estimable")
        if self._parts:
            first, *others = self._parts
            notes.append(f"{self.predictor.name} takes the place of {first}, with default priors")
            if not any(self.term in self.model.training.formulas[name].terms for name in others):
                notes.append(f"only {first} has this term, so it is also a test of {first}")
        if not self.term and (link := self.predictor.parameter.link).name != "identity":
            natural = link.natural(np.array([self.hypothesis.value])).item()
            notes.append(f"the null is on the {link.name} scale, and stands for {natural:.3g}")
        elif not self.term and self.model.family.response.outcome.is_logged:
            notes.append(f"the null is a value of {self.model.family.response.outcome.node.text}")
        averaged = {node for atom in self.containing for node in atom.numerics} - {*self.term}
        if binary := sorted(node.label for node in averaged & self.centred.two_valued):
            notes.append(f"both values of {listing(binary)} weigh equally")
        first = self.predictor.coefficient_names[self.atoms[0].span.start]
        if rescaled and {self.label, first} & {*self.model.priors.query("source == 'user'").index}:
            notes.append("its prior was given, so prior_scale does not change it")
        return notes


def tests_of(
    model: Model, priors: Any, adds_slopes: bool, intercept: float | None, parameter: str | None
) -> Iterator[TermTest]:
    """Each fixed term's test, and with `intercept` that of the grand mean against it."""
    model.training.require_whole("Bayes factor")
    if parameter in model.family.combinations:
        user_priors = UserPriors(priors, 1.0, strict=False)
        model = default_model(in_terms_of(model, str(parameter)), user_priors)
    predictors = model.main_predictors
    if parameter is not None:
        names = [*(predictor.name for predictor in predictors), *model.family.combinations]
        check_choice("parameter", parameter, names)
        predictors = [predictor for predictor in predictors if predictor.name == parameter]
    terms: dict[str, list[Term]] = {
        predictor.name: [term for term in predictor.design.formula.terms if term]
        for predictor in predictors
    }
    with_mean = [
        x for x in predictors if x.design.fixed.atom(()) and not x.parameter.lacks_intercept
    ]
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
            term: missing_terms(
                rows,
                [atom for atom in rows.design.fixed.atoms if atom.term == term],
                groupings_of(model),
            )
            for term in terms[predictor.name]
        }
        for term in terms[predictor.name]:
            hypothesis = Hypothesis(
                predictor.name, term, True, 0.0 if term else float(intercept or 0)
            )
            yield TermTest(model, predictor, rows, centred, hypothesis, missing, adds_slopes)


def named_test(model: Model, priors: Any, term: str) -> TermTest:
    """The test of a term that is named as in `term_tests`, or by its one coefficient."""
    names = [
        *(x.name for x in model.predictors if x.parameter.prefixed),
        *model.family.combinations,
    ]
    parameter = next((name for name in names if str(term).startswith(f"{name}.")), None)
    intercept = 0.0 if str(term).removeprefix(f"{parameter}.") == "Intercept" else None
    tests = {}
    for test in tests_of(model, priors, True, intercept, parameter):
        span = test.predictor.design.fixed.spans.get(test.term, ())
        if len(span) == 1 and not test.containing:
            tests[test.predictor.coefficient_names[span[0]]] = test
        tests[test.label] = test
    check_choice("term", term, tests)
    return tests[term]
