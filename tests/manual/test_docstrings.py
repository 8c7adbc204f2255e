"""Every public name documents its parameters and has an example, which runs as a doctest."""

import dataclasses
import inspect
import re

import pytest

import hierlearn as hl
from hierlearn import family
from hierlearn.comparison.results import Dic, Elpd
from hierlearn.evidence.results import MarginalLikelihood
from hierlearn.priors import DefaultPriors

EXPORTED = [
    value
    for module in (hl, hl.plots, hl.datasets, family)
    for name in module.__all__
    if inspect.isclass(value := getattr(module, name)) or inspect.isfunction(value)
]
CLASSES = [*filter(inspect.isclass, EXPORTED), DefaultPriors]
ESTIMATORS = [kind for kind in CLASSES if issubclass(kind, hl.HierarchicalEstimator)]
RESULTS = [Elpd, Dic, MarginalLikelihood]


def members(kinds, predicate):
    """The public members that hierlearn wrote, and not those that scikit-learn generates."""
    return [
        getattr(kind, name)
        for kind in kinds
        for name in vars(kind)
        if not re.match(r"_|set_.*_request$", name) and predicate(getattr(kind, name))
    ]


FUNCTIONS = [*filter(inspect.isfunction, EXPORTED), *members(ESTIMATORS, inspect.isfunction)]
PROPERTIES = [member.fget for member in members(ESTIMATORS, lambda x: isinstance(x, property))]
OVERRIDABLE = [
    method
    for method in members([family.Family, family.Response], inspect.isfunction)
    if method.__name__ not in ("frequencies", "affected")
]
CONSTRUCTED = [kind for kind in CLASSES if not issubclass(kind, Exception)]


def each(items):
    return pytest.mark.parametrize("item", items, ids=lambda item: item.__qualname__)


def documented(item, section):
    """The names that a section lists, each of which must have a description below it."""
    text = inspect.cleandoc(item.__doc__).partition(f"\n{section}\n{'-' * len(section)}\n")[2]
    heads = re.findall(r"^(\S.*?)(?: : .*)?\n {4}\S", text.partition("\n\n")[0], re.MULTILINE)
    return sorted(name.lstrip("*") for head in heads for name in head.split(", "))


@each([*FUNCTIONS, *OVERRIDABLE, *CONSTRUCTED])
def test_each_parameter_is_documented_once(item):
    assert documented(item, "Parameters") == sorted(
        {*inspect.signature(item).parameters} - {"self"}
    )


@each([*FUNCTIONS, *CONSTRUCTED])
def test_stated_defaults_are_the_real_ones(item):
    parameters = inspect.signature(item).parameters
    stated = re.findall(r"^ *(\w+) : .*, default (.+)$", item.__doc__, re.MULTILINE)
    for name, default in stated:
        assert eval(default, dict(vars(family))) == parameters[name].default, name


@each([*FUNCTIONS, *OVERRIDABLE])
def test_what_is_returned_is_documented(item):
    returns = inspect.signature(item).return_annotation is not None
    assert ("\nReturns\n-------\n" in inspect.cleandoc(item.__doc__)) == returns


@each([*FUNCTIONS, *PROPERTIES, *CLASSES, *RESULTS])
def test_there_is_an_example(item):
    assert "\nExamples\n--------\n>>> " in inspect.cleandoc(item.__doc__)


@each(ESTIMATORS)
def test_estimators_list_their_attributes(item, sleep_fit):
    fitted = {name for name in vars(sleep_fit) if name.endswith("_")}
    fitted |= {getter.__name__ for getter in PROPERTIES}
    assert documented(item, "Attributes") == sorted(fitted)


@each(RESULTS)
def test_results_list_their_fields(item):
    assert {field.name for field in dataclasses.fields(item)} <= {*documented(item, "Attributes")}


@pytest.mark.parametrize("indent", ["", "    "])
def test_a_subclass_gets_the_entries_that_it_lacks(indent):
    lines = [
        "Mine.",
        "",
        "Parameters",
        "----------",
        "draws : int",
        "    Few.",
        "<shared parameters>",
    ]
    kind = type("Documented", (hl.HierarchicalNormal,), {"__doc__": f"\n{indent}".join(lines)})
    assert documented(kind, "Parameters") == documented(hl.HierarchicalEstimator, "Parameters")
    assert "draws : int\n    Few.\n" in kind.__doc__


def test_a_subclass_needs_no_docstring():
    assert type("Undocumented", (hl.HierarchicalNormal,), {}).__doc__ is None
