"""What all compared models lack, which can pass for the difference between them."""

from collections.abc import Sequence

from hierlearn.checks.catalogue import misfits, omissions
from hierlearn.checks.completion import advice
from hierlearn.checks.findings import Finding
from hierlearn.checks.missing_slopes import GroupRows
from hierlearn.design.formula import Term, term_label
from hierlearn.design.syntax import Node
from hierlearn.model.model import Model
from hierlearn.resolution.rows import ParameterRows
from hierlearn.sampling.posterior import Posterior

type Key = tuple[str, frozenset[Node]]  # a linear predictor, and one of its terms in any order


def _terms(model: Model) -> dict[Key, Term]:
    """The main formula's terms are alike in any family, whatever it calls their predictor."""
    return {
        (each.name * each.parameter.prefixed, frozenset(term)): term
        for each in model.main_predictors
        for term in each.design.formula.terms
    }


def _contested(models: Sequence[Model]) -> set[Key]:
    each = [set(_terms(model)) for model in models]
    return set.union(*each) - set.intersection(*each)


def _distorted(finding: Finding, model: Model) -> set[Key]:
    prefixed = {each.name: each.parameter.prefixed for each in model.predictors}
    return {(name * prefixed[name], frozenset(term)) for name, term in finding.terms(model)}


def _variation(model: Model) -> set[object]:
    """All but its main fixed terms."""
    others = {key for key in _terms(model) if key[0]}
    groups = {name for effects in model.effects for name in effects.sd_names}
    return {type(model.family), *others, *groups, *model.scalars}


def _lacks(rival: Posterior, finding: Finding, model: Model) -> bool:
    """Whether a rival lacks what this finding of another model is about."""
    if any(x.name == finding.name and x.remedy for x in (*omissions(rival), *misfits(rival))):
        return True
    # Without the distorted terms it is not checked for this, so go by its structure.
    is_checked = (
        finding.amendment is None or _distorted(finding, model) <= _terms(rival.model).keys()
    )
    return not is_checked and _variation(rival.model) <= _variation(model)


def shared_omission(posteriors: Sequence[Posterior]) -> str | None:
    """Any failed check that bears on the terms in which the models differ, and that none passes."""
    if not (contested := _contested([posterior.model for posterior in posteriors])):
        return None
    for posterior in (x for x in posteriors if _terms(x.model).keys() & contested):
        model, rivals = posterior.model, [x for x in posteriors if x is not posterior]
        failed = [
            finding
            for finding in (*omissions(posterior), *misfits(posterior))
            if not finding.passed and _distorted(finding, model) & contested
            if all(_lacks(rival, finding, model) for rival in rivals)
        ]
        if failed:
            return f"No model here suits the data. {advice(failed, model.training)}"
    return None


def between_groups(models: Sequence[Model]) -> str | None:
    """A remark if the models differ in a term that only tells groups apart."""
    contested = _contested(models)
    for model in models:
        for each in (x for x in model.main_predictors if x.design.groups):
            keys = ((each.name * each.parameter.prefixed, t) for t in each.design.formula.terms)
            terms = [term for name, term in keys if term and (name, frozenset(term)) in contested]
            if not terms:
                continue
            rows = ParameterRows.of(model, each)
            for group, codes in zip(rows.design.groups, rows.matrices.codes, strict=True):
                levels, name = GroupRows(rows, codes), group.grouping.name
                between = [term for term in terms if not any(map(levels.varies, term))]
                if (
                    between
                    and len(group.grouping.factors) == 1
                    and len(group.grouping) < len(codes)
                ):
                    return (
                        f"{term_label(between[0])} differs only between the levels of {name}. A "
                        f"level's other rows predict a held-out one as well without it, so these "
                        f"criteria cannot see it. Pass by={name!r} to hold out whole levels."
                    )
    return None
