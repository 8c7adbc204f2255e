"""A specification as JSON and arrays. Reading it makes only the plain types listed here."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from hierlearn.arrays import Array
from hierlearn.design.coding import Coding
from hierlearn.design.formula import Formula, GroupTerm
from hierlearn.design.labels import Levels
from hierlearn.design.predictor import Design, GroupDesign, Grouping
from hierlearn.design.syntax import Node, column
from hierlearn.design.transforms import NaturalSpline, Polynomials, Spline, Standardised
from hierlearn.family import Family, Outcome, Parameter, Response, Rows, Series
from hierlearn.model.covariance import Covariance
from hierlearn.model.densities import FLAT, Hyperparameter, validate
from hierlearn.model.specification import (
    CoefficientPrior,
    Competitor,
    CoordinatePrior,
    PriorRow,
    ResolvedParameter,
    Specification,
)
from hierlearn.priors import DefaultPriors, Prior, linked

# These names, and those of the fields, are part of the file format.
RECORDS: dict[str, type] = {
    "coding": Coding,
    "coefficient_prior": CoefficientPrior,
    "competitor": Competitor,
    "coordinate_prior": CoordinatePrior,
    "covariance": Covariance,
    "default_priors": DefaultPriors,
    "design": Design,
    "formula": Formula,
    "group_design": GroupDesign,
    "group_term": GroupTerm,
    "grouping": Grouping,
    "hyperparameter": Hyperparameter,
    "levels": Levels,
    "natural_spline": NaturalSpline,
    "node": Node,
    "outcome": Outcome,
    "polynomials": Polynomials,
    "prior_row": PriorRow,
    "resolved_parameter": ResolvedParameter,
    "rows": Rows,
    "series": Series,
    "specification": Specification,
    "spline": Spline,
    "standardised": Standardised,
}
_NAMES = {kind: name for name, kind in RECORDS.items()}
_PLAIN = (type(None), bool, int, float, str)
LARGEST_INLINE_ARRAY = 1000


class _NotDataError(TypeError):
    pass


class Overlay(dict[str, Any]):
    """The saved fields of a family, response or parameter, whose class and functions are code."""

    def onto[T](self, made: T) -> T:
        """What the estimator's class has made, with these fields in place of its own."""
        changes = {
            name: value.onto(getattr(made, name)) if isinstance(value, Overlay) else value
            for name, value in self.items()
        }
        return replace(made, **changes)  # type: ignore[type-var]


def encode(value: Any, arrays: dict[str, Array], path: str) -> Any:
    """Large arrays go into `arrays`, under their path."""

    def each(named: Any) -> dict[str, Any]:
        return {name: encode(item, arrays, f"{path}.{name}") for name, item in named}

    value = value.item() if isinstance(value, np.generic) else value
    if type(value) in _PLAIN:
        return value
    match value:
        case np.ndarray() if value.size > LARGEST_INLINE_ARRAY:
            arrays[path] = value
            return {"type": "stored", "name": path}
        case np.ndarray() if value.dtype.kind in "if":
            numbers = value.ravel().tolist()
            return {"type": value.dtype.kind, "shape": value.shape, "numbers": numbers}
        case Node(kind="name"):
            return {"type": "column", "name": value.value}
        case Levels():  # dates and intervals are matched by their text
            labels, unseen = (
                [label if type(label) in _PLAIN else str(label) for label in each]
                for each in (value.labels, value.unseen)
            )
            return {"type": "levels", "name": value.name, "labels": labels, "unseen": unseen}
        case Prior():
            arguments = {name: _number(argument) for name, argument in value.arguments.items()}
            named = {"distribution": value.distribution, "link": value.link}
            return {"type": "prior", **named, "arguments": arguments}
        case PriorRow():
            return {"type": "prior_row", **value._asdict()}
        case Family() | Response() | Parameter():
            return {"type": "overlay", "fields": dict(_data_fields(value, arrays, path))}
        case dict():
            return {"type": "dict", "items": encode(tuple(value.items()), arrays, path)}
    if type(value) is tuple:
        return list(each(enumerate(value)).values())
    if type(value) not in _NAMES:
        raise _NotDataError(f"{path} holds a {type(value).__name__}, which cannot be saved.")
    encoded = each((field.name, getattr(value, field.name)) for field in fields(value))
    return {"type": _NAMES[type(value)], **encoded}


def _number(value: Any) -> float:
    return value if type(value) in (int, float) else float(value)


def _data_fields(value: Any, arrays: dict[str, Array], path: str) -> Any:
    for name in (field.name for field in fields(value) if field.init):
        try:
            yield name, encode(getattr(value, name), arrays, f"{path}.{name}")
        except _NotDataError:  # a link, say: the estimator's class will supply it again
            continue


def decode(entry: Any, arrays: dict[str, Array]) -> Any:
    """The inverse of `encode`, but with an Overlay for whatever holds code."""
    if isinstance(entry, list):
        return tuple(decode(item, arrays) for item in entry)
    if not isinstance(entry, dict):
        return entry
    match entry["type"]:
        case "stored":
            return arrays[entry["name"]]
        case "i" | "f" as kind:
            return np.array(entry["numbers"], dtype=f"{kind}8").reshape(entry["shape"])
        case "column":
            return column(entry["name"])
        case "prior":
            prior = Prior(entry["distribution"], **entry["arguments"])
            if prior != FLAT:
                validate("a saved parameter", prior)  # its name is looked up in PyMC
            return linked(prior, entry["link"])
        case "overlay":
            return Overlay({name: decode(item, arrays) for name, item in entry["fields"].items()})
        case "dict":
            return dict(decode(entry["items"], arrays))
    decoded = {name: decode(value, arrays) for name, value in entry.items() if name != "type"}
    return RECORDS[entry["type"]](**decoded)
