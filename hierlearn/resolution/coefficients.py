"""Chooses the prior of each of a linear predictor's fixed terms."""

import math
from typing import Any

import numpy as np

from hierlearn import limits
from hierlearn.alerts import warn
from hierlearn.design.coding import Atom, Coding
from hierlearn.design.formula import term_label
from hierlearn.design.rank import RANK_TOLERANCE, root_mean_squares, singular_values
from hierlearn.errors import ComparisonError, PriorError, listing
from hierlearn.family import Parameter
from hierlearn.model.specification import CoefficientPrior, CoordinatePrior
from hierlearn.priors import Prior
from hierlearn.resolution.centring import Centred
from hierlearn.resolution.coefficient_builder import OTHER_TERMS, CoefficientPriorBuilder
from hierlearn.resolution.competition import Competition
from hierlearn.resolution.hypothesis import Hypothesis
from hierlearn.resolution.rows import ParameterRows
from hierlearn.resolution.user_priors import Choice, UserPriors

THRESHOLD = "threshold"  # the key of the thresholds' prior
MEAN_TEST_SCALE = math.sqrt(2) / 2  # of the Cauchy prior in the JZS t-test


def centred_terms(rows: ParameterRows, is_jzs: bool) -> Centred:
    """The coding in which fixed terms get their priors and their tests."""
    arguments = (rows.design.fixed, rows.matrices.fixed, rows.scope, rows.shares)
    return Centred.of(*arguments, binary_as_factor=not is_jzs, as_in_means=not is_jzs)


def choose_coefficients(
    rows: ParameterRows, user_priors: UserPriors, hypothesis: Hypothesis | None = None
) -> CoefficientPrior:
    """The user's priors in reported coding, and for the other terms the defaults."""
    if rows.parameter.rank:
        return _threshold(rows.parameter, user_priors)
    _check_term_count(rows, user_priors)
    coding, centred = rows.design.fixed, centred_terms(rows, user_priors.is_jzs)
    builder = CoefficientPriorBuilder(rows.parameter, centred.from_reported, user_priors)
    if user_priors.is_jzs and user_priors.strict:
        _check_marginality(coding)
    if hypothesis and hypothesis.parameter != rows.parameter.name:
        hypothesis = None
    tested = [atom for atom in coding.atoms if hypothesis and hypothesis.covers(atom)]
    confined = tested if hypothesis and (hypothesis.is_null or hypothesis.step) else []
    absent = [atom for atom in coding.atoms if hypothesis and atom.variables in hypothesis.absent]
    constrained = {atom.term for atom in confined + absent} | (
        {()} if rows.parameter.lacks_intercept else set()
    )
    given = {
        term for term in coding.terms if term not in constrained and builder.add_given(coding, term)
    }
    defaults, pooled = _Defaults(rows, centred, builder), []
    for atom in (atom for atom in coding.atoms if atom.term not in given):
        if hypothesis and atom in tested and (atom in confined or not atom.variables):
            defaults.add_tested(atom, hypothesis)
        elif atom in absent:
            builder.add(atom.label, atom.places, 0.0)
        elif rows.parameter.lacks_intercept and not atom.variables:
            defaults.add_origin(atom)
        elif atom.term in constrained and (choices := builder.given(coding, atom.term)):
            _add_remainder(builder, atom, choices)
        elif not atom.variables:
            defaults.add_mean(atom)
        elif user_priors.is_jzs and atom.numerics:
            pooled.append(atom)
        else:
            defaults.add_effects(atom.label, [atom])
    if pooled:  # BayesFactor gives all of these one g
        defaults.add_effects("numeric terms", pooled)
    if user_priors.strict:
        _warn_undetermined(rows, centred)
    return builder.finish()


def _threshold(parameter: Parameter, user_priors: UserPriors) -> CoefficientPrior:
    given = user_priors.get(THRESHOLD)
    if isinstance(given, float) or (given and given.link):
        raise PriorError(
            f"{THRESHOLD!r} takes a distribution on the latent scale, whose sorted draws they are."
        )
    prior = given or parameter.priors.mean
    if parameter.rank == 1:
        on = "sorted draws" if given else "sorted draws, measured from the grand mean"
        user_priors.record(THRESHOLD, prior, on, user=given is not None)
    coordinate = CoordinatePrior(parameter.name, np.arange(1), prior=prior)
    return CoefficientPrior(np.zeros(1), np.eye(1), np.eye(1), (coordinate,))


def _check_term_count(rows: ParameterRows, user_priors: UserPriors) -> None:
    """Each default term has a g of its own, and the cost of a fit grows with their cube."""
    terms = [term for term in rows.design.fixed.terms if term]
    if len(terms) <= limits.DEFAULT_TERMS or user_priors.is_jzs:
        return
    keys = (rows.parameter.full_name(term_label(term)) for term in terms)
    if (count := sum(not user_priors.has(key, OTHER_TERMS) for key in keys)) > limits.DEFAULT_TERMS:
        raise PriorError(
            f"{count:,} terms would have the default prior; the limit is {limits.DEFAULT_TERMS:,}. "
            "Give them priors, use priors='jzs', or reduce the columns first."
        )


def _check_marginality(coding: Coding) -> None:
    for term in (term for term in coding.terms if len(term) > 1):
        present = set(map(frozenset, coding.terms))
        if any(frozenset(term) - {node} not in present for node in term):
            raise PriorError(
                f"Under priors='jzs', {term_label(term)} needs its main effects: without them "
                "BayesFactor means another model by that formula. To test a main effect beside "
                "its interaction, fit them all and call term_tests."
            )


def _add_remainder(builder: CoefficientPriorBuilder, atom: Atom, choices: list[Choice]) -> None:
    """Cell means that a null makes equal keep the prior that the user gave to each."""
    key = builder.parameter.full_name(term_label(atom.term))
    if atom.variables or len(set(choices)) > 1:
        raise ComparisonError(
            f"The priors given for {key!r} do not say what its null's should be. Fit that model "
            "yourself, and use compare()."
        )
    builder.add(key, atom.places, choices[0])


class _Defaults:
    def __init__(
        self, rows: ParameterRows, centred: Centred, builder: CoefficientPriorBuilder
    ) -> None:
        self.rows, self.centred, self.builder = rows, centred, builder
        self.defaults, self.means = (
            rows.parameter.priors,
            centred.means(rows.design.fixed, rows.shares),
        )
        self.competition = None if builder.user_priors.is_jzs else Competition(rows)

    def _unit(self, atom: Atom) -> dict[str, Any]:
        noise, centred = self.defaults.noise or self.defaults.unit, self.centred
        if self.competition is None:
            return {"noise": noise}
        span = slice(atom.span.start, atom.span.stop)
        found = self.competition.of(centred.columns[:, span], centred.sizes[span], self.means[span])
        return {"noise": noise, "competitors": found}

    def add_origin(self, mean: Atom) -> None:
        """The origin is the grand mean, but 0 for thresholds whose prior the user gave."""
        if self.rows.parameter.thresholds and self.builder.user_priors.has(THRESHOLD):
            self.builder.from_reported[mean.places] = np.arange(len(self.means)) == mean.span.start
        else:
            self._centre_mean(mean)
        self.builder.add(mean.label, mean.places, 0.0)

    def add_mean(self, mean: Atom) -> None:
        self._centre_mean(mean)
        self.builder.add_mean(mean.places)

    def _centre_mean(self, mean: Atom) -> None:
        """Among the data: with many rare indicators, the point where each is 1/2 lies far off."""
        coding, shift = self.rows.design.fixed, np.zeros(len(self.means))
        for atom in (atom for atom in coding.atoms if atom.numerics or len(atom.span) == 1):
            shift[atom.places] = self.means[atom.places]
        self.builder.from_reported[mean.places] += shift @ self.centred.from_reported

    def add_effects(self, label: str, atoms: list[Atom]) -> None:
        centred, shares, builder = self.centred, self.rows.shares, self.builder
        places = np.concatenate([atom.places for atom in atoms])
        scale, on = self.defaults.factor_scale, "sum-to-zero contrasts"
        if atoms[0].numerics - centred.two_valued:
            columns = centred.columns[:, places]
            builder.whiten(places, columns, centred.sizes[places], shares, self.means[places])
            whose = "all numeric" if builder.user_priors.is_jzs else "its"
            scale, on = self.defaults.numeric_scale, f"{whose} columns, centred and whitened"
        text = builder.add_effects(
            label, places, scale, self.defaults.tails, **self._unit(atoms[0])
        )
        for atom in atoms:
            builder.user_priors.record(
                self.rows.parameter.full_name(atom.label), text, on, user=False
            )

    def add_tested(self, atom: Atom, hypothesis: Hypothesis) -> None:
        """At the null value or, for the mean's alternative, around it and not around the data."""
        self.builder.add(atom.label, atom.places, hypothesis.value)
        if hypothesis.step:
            self.builder.scales[atom.places] = hypothesis.step
            self.builder.add(atom.label, atom.places, Prior("HalfCauchy", beta=1))
        elif not hypothesis.is_null:
            self.builder.scales[atom.places] = 1.0
            self.builder.add_effects(
                atom.label, atom.places, MEAN_TEST_SCALE, 1, **self._unit(atom)
            )


def _warn_undetermined(rows: ParameterRows, centred: Centred) -> None:
    parameter, coding, shares = rows.parameter, rows.design.fixed, rows.shares
    if len(coding) == 0:
        return
    values, vectors = singular_values(centred.columns, shares, centred.sizes)
    free = vectors[values < RANK_TOLERANCE] / centred.sizes
    if not len(free):
        return
    sizes = root_mean_squares(rows.matrices.fixed, shares)
    moves = np.abs(np.linalg.solve(centred.from_reported, free.T))
    moves *= np.where(sizes > 1e-12, sizes, 1.0)[:, None]
    involved = (moves > 1e-6 * moves.max(axis=0)).any(axis=1)
    names = [parameter.full_name(name) for name in np.array(coding.names)[involved].tolist()]
    warn(
        f"The design is collinear, so the data do not determine {listing(names)} separately; "
        "the priors do. Drop a redundant column or merge empty cells to interpret them."
    )
