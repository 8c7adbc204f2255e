"""A model restated so that one of its family's combinations is a predictor, and can be tested."""

from dataclasses import replace

from hierlearn.design.formula import Formula
from hierlearn.errors import ComparisonError
from hierlearn.family import IDENTITY
from hierlearn.model.model import Model
from hierlearn.model.training import Training


def in_terms_of(model: Model, name: str) -> Training:
    """The combination takes the place of its first part, and the others then act on all rows."""
    training, (first, *others) = model.training, model.family.combinations[name]
    found = next((each for each in model.reported if each.name == name), None)
    covered = {part for parts in found.groups.values() for part in parts} if found else set()
    if not found or any(e.predictor.name in others and e not in covered for e in model.effects):
        raise ComparisonError(
            f"To test {name}, {first} needs every term and level of {' and '.join(others)}, group "
            "terms included. Give them the same formula, or test each by itself."
        )
    formulas = dict(training.formulas)
    # Only with all correlations free is it the same model in other coordinates.
    for term, parts in found.groups.items():
        tag, fresh = formulas[first].groups[term.place].tag, -1 - term.place
        for part in parts if len(parts) > 1 else ():
            owner = part.predictor.name
            formulas[owner] = _tagged(formulas[owner], part.place, fresh if tag is None else tag)
    parameters = [
        replace(parameter, name=name, link=IDENTITY)
        if parameter.name == first
        else replace(parameter, only=None if parameter.name in others else parameter.only)
        for parameter in training.parameters
    ]
    renamed = {name if key == first else key: formula for key, formula in formulas.items()}
    return replace(training, parameters=parameters, formulas=renamed)


def _tagged(formula: Formula, place: int, tag: str | int) -> Formula:
    groups = list(formula.groups)
    groups[place] = replace(groups[place], tag=tag)
    return replace(formula, groups=tuple(groups))
