"""Evaluates a formula's variables on a clean table, with a short list of functions."""

import inspect
import operator
from collections.abc import Callable
from copy import copy
from functools import reduce
from typing import Any, Self

import numpy as np
import pandas as pd

from hierlearn import limits
from hierlearn.arrays import Array, PandasSeries
from hierlearn.design import transforms
from hierlearn.design.distinct import distinct_rows
from hierlearn.design.labels import Levels, tidy
from hierlearn.design.numerals import DATE_REMEDY, NUMBER_REMEDY, check_not_numbers
from hierlearn.design.syntax import Node
from hierlearn.errors import DataError, FormulaError, HierlearnError, listing, suggestion


def _relevel(values: PandasSeries, name: str, ref: Any) -> PandasSeries:
    """`name` is empty once the levels are learned, since a batch may then lack the reference."""
    if not name:
        return values
    levels = Levels.learn(values, name)
    (place,) = levels.encode(pd.Series([ref]).astype("category"))
    if place >= len(levels):
        raise ValueError(f"{name!r} has no level {ref!r}, only {listing(levels.labels)}.")
    values = values.astype("category")
    first = values.cat.remove_unused_categories().cat.categories[place]
    return values.cat.reorder_categories([first, *values.cat.categories.drop(first)])


MATHEMATICS: dict[str, Callable[..., Any]] = {
    name: getattr(np, name)
    for name in ("log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos")
}
EXTREMES: dict[str, Callable[..., Any]] = {"pmin": np.minimum, "pmax": np.maximum}
FACTORS = ("factor", "C", "as.factor")
LEARNED: dict[str, Callable[..., Any]] = {
    "scale": transforms.learn_scale,
    "poly": transforms.learn_poly,
    "bs": transforms.learn_bs,
    "ns": transforms.learn_ns,
}


def _logarithm(x: Any, _: Any, base: float = np.e) -> Any:
    return np.log(x) / np.log(float(base))


# Functions whose further arguments are constants, after those that the evaluation supplies.
WITH_OPTIONS: dict[str, Callable[..., Any]] = LEARNED | {
    "log": _logarithm,
    "relevel": _relevel,
}
LABELLING = (*FACTORS, "relevel", "interaction")
FUNCTIONS = ("I", *LABELLING, *LEARNED, "log", *MATHEMATICS, *EXTREMES, "ifelse")
LOGIC: dict[str, Callable[..., Any]] = {
    "&": np.logical_and,
    "|": np.logical_or,
    "!": np.logical_not,
}
ARITHMETIC: dict[str, Callable[..., Any]] = {
    "*": operator.mul,
    "/": operator.truediv,
    "^": np.power,
    "%%": np.mod,
    "%/%": np.floor_divide,
}
COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def check_expression(node: Node) -> None:
    """Refuse anything that `Scope` would not evaluate."""
    operands = node.children
    if node.kind == "call":
        if node.value not in FUNCTIONS:
            raise FormulaError(
                f"Cannot evaluate {node.text}.{suggestion(node.value, FUNCTIONS)} "
                f"Formulas may call {listing(FUNCTIONS)}; compute anything else as a column."
            )
        takes_more = node.value in (*WITH_OPTIONS, *EXTREMES, "interaction")
        if node.value == "ifelse":
            if len(operands) != 3:
                raise FormulaError(f"In {node.text}, write ifelse(test, yes, no).")
        elif not operands or (len(operands) > 1 and not takes_more):
            raise FormulaError(f"In {node.text}, {node.value}() takes one argument.")
        if node.value in WITH_OPTIONS:
            _options(node)
            operands = operands[:1]
    elif node.kind == "%in%":
        _constant(operands[1])
        operands = operands[:1]
    elif node.kind not in (
        "name",
        "literal",
        "parentheses",
        "sum",
        *ARITHMETIC,
        *COMPARISONS,
        *LOGIC,
    ):
        raise FormulaError(f"Cannot evaluate {node.text} inside a function.")
    for operand in operands:
        check_expression(operand)


def is_factor(node: Node, table: pd.DataFrame) -> bool:
    """Whether a variable stands for labels, to judge by its form and its column's type."""
    node = node.unwrapped()
    if node.kind == "name":
        return table[node.value].dtype.kind in "bO"
    if (node.kind, node.value) == ("call", "I"):
        return is_factor(node.children[0], table)
    if (node.kind, node.value) == ("call", "ifelse"):
        return all(
            is_factor(branch, table)
            or (branch.kind == "literal" and isinstance(branch.value, str | bool))
            for branch in node.children[1:]
        )
    return node.kind in (*COMPARISONS, *LOGIC, "%in%") or (
        node.kind == "call" and node.value in LABELLING
    )


def _constant(node: Node) -> Any:
    if node.kind == "literal":
        return node.value
    if node.kind == "name" and node.value in ("T", "F"):
        return node.value == "T"
    if (node.kind, node.value) == ("call", "c"):
        return tuple(map(_constant, node.children))
    if node.value == ("-",) and isinstance(number := _constant(node.children[0]), int | float):
        return -number
    raise FormulaError(f"{node.text} must be a number, TRUE, FALSE or c(numbers).")


def _options(call: Node) -> dict[str, Any]:
    """The arguments of a function after its first, by name."""
    rest = call.children[1:]
    named = {
        node.value.lower().replace(".", "_"): _constant(node.children[0])
        for node in rest
        if node.kind == "keyword"
    }
    positional = [_constant(node) for node in rest if node.kind != "keyword"]
    try:
        bound = inspect.signature(WITH_OPTIONS[call.value]).bind(None, None, *positional, **named)
    except TypeError as error:
        raise FormulaError(f"Cannot evaluate {call.text}: {error}.") from None
    return dict(list(bound.arguments.items())[2:])


class Scope:
    """A table and what transforms have learned. Those not in `learned` learn from this table."""

    most_cells: float = limits.DESIGN_CELLS

    def __init__(
        self,
        table: pd.DataFrame,
        learned: dict[str, Any] | None = None,
        frequencies: Array | None = None,
    ) -> None:
        self.table, self.frequencies = table, frequencies
        self.learned, self.is_training = {} if learned is None else learned, learned is None
        self._needed: Any = True

    def needing(self, rows: Any) -> Self:
        """This scope, but in which numbers must be finite only on these rows."""
        narrowed = copy(self)
        narrowed._needed = self._needed & rows
        return narrowed

    def variable(self, node: Node) -> PandasSeries | Array:
        """A Series of labels if the variable is a factor, or else columns of numbers."""
        result = self._evaluate(node)
        if isinstance(result, pd.Series) and result.dtype.kind in "bO":
            check_not_numbers(result, node.label)
            return result
        return self.numbers(node, result)

    def labels(self, node: Node) -> PandasSeries:
        """The variable as labels, whatever its type."""
        result = self._evaluate(node)
        if isinstance(result, pd.Series):
            return result
        return pd.Series(self.vector(node, result))

    def numbers(self, node: Node, result: Any = None) -> Array:
        """The variable as finite floats, one row for each of the table's."""
        numbers = self._floats(node, self._evaluate(node) if result is None else result)
        numbers = np.broadcast_to(numbers, (len(self.table), numbers.shape[1]))
        if (is_wrong := ~np.isfinite(numbers).all(axis=1) & self._needed).any():
            row = self.table.iloc[int(is_wrong.argmax())]
            where = ", ".join(f"{name!r} is {row[name]}" for name in node.columns)
            raise DataError(
                f"{node.text} is not a finite number where {where or 'it stands'}. "
                "Remove or correct such rows."
            )
        return numbers

    def vector(self, node: Node, result: Any = None) -> Array:
        """The variable as one finite float for each row."""
        numbers = self.numbers(node, result)
        if numbers.shape[1] != 1:
            raise FormulaError(f"{node.text} has several columns where one is needed.")
        return numbers[:, 0]

    def _floats(self, node: Node, result: Any) -> Array:
        if isinstance(result, str) or result is None:
            raise FormulaError(f"{node.text} is not a number.")
        if isinstance(result, pd.Series):
            if isinstance(result.dtype, pd.CategoricalDtype):
                result = pd.Series(np.asarray(result))
            if result.dtype.kind in "mM":
                raise DataError(
                    f"Column {node.label!r} holds dates or times, such as {result.iloc[0]}. "
                    + DATE_REMEDY
                )
            if result.dtype.kind not in "biuf":
                example = result[pd.to_numeric(result.astype(object), errors="coerce").isna()]
                raise DataError(
                    f"Column {node.label!r} must hold numbers, but holds text or categories such "
                    f"as {[*example, *result][0]!r}. {NUMBER_REMEDY}"
                )
        numbers = np.asarray(result, dtype=float)
        return numbers if numbers.ndim == 2 else numbers.reshape(-1, 1)

    def _operand(self, node: Node) -> Array:
        result = self._evaluate(node)
        return self.vector(node, result)[:, None]

    def _evaluate(self, node: Node) -> Any:
        if node.kind == "name":
            return self.table[node.value]
        if node.kind == "literal":
            return "" if node.value is None else node.value
        if node.kind == "parentheses" or (node.kind, node.value) == ("call", "I"):
            return self._evaluate(node.children[0])
        if node.kind in COMPARISONS:
            return self._compare(node)
        if node.kind in LOGIC:
            return pd.Series(LOGIC[node.kind](*map(self.vector, node.children)), dtype=bool)
        if node.kind == "%in%":
            return self._is_among(
                node.children[0], np.ravel(np.array(_constant(node.children[1]), object))
            )
        if node.value in FACTORS:
            return self.labels(node.children[0]).astype("category")
        if node.value == "interaction":
            return self._interaction(node)
        if node.value == "ifelse":
            return self._if_else(node)
        if node.value in WITH_OPTIONS:
            try:
                return self._with_options(node)
            except HierlearnError:
                raise
            except (ValueError, TypeError) as error:
                raise FormulaError(f"Cannot evaluate {node.text}: {error}") from None
        operands = [self._operand(child) for child in node.children]
        with np.errstate(all="ignore"):
            if node.kind == "sum":
                return sum(x if s == "+" else -x for s, x in zip(node.value, operands, strict=True))
            if node.value in EXTREMES:
                return reduce(EXTREMES[node.value], operands)
            return (MATHEMATICS.get(node.value) or ARITHMETIC[node.kind])(*operands)

    def _if_else(self, node: Node) -> Any:
        """A branch need be defined only on the rows that take it: ifelse(x > 0, log(x), 0)."""
        test, *branches = node.children
        holds = self.vector(test) != 0
        scopes = self.needing(holds), self.needing(~holds)
        if not is_factor(node, self.table):
            return np.where(holds, *map(Scope.vector, scopes, branches, strict=True))
        yes, no = (
            np.asarray(x, object) for x in map(Scope._evaluate, scopes, branches, strict=True)
        )
        return (
            pd.Series(np.where(holds, yes, no))
            .map(lambda label: str(tidy(label)))
            .astype("category")
        )

    def _is_among(self, node: Node, labels: Any) -> PandasSeries:
        known = Levels(node.label, tuple(map(tidy, labels)))
        return pd.Series(known.encode(self.labels(node)) < len(known))

    def _compare(self, node: Node) -> PandasSeries:
        quoted = [
            child.kind == "literal" and isinstance(child.value, str) for child in node.children
        ]
        if any(quoted) and node.kind in ("==", "!="):
            other, label = node.children if quoted[1] else node.children[::-1]
            return self._is_among(other, [label.value]) == (node.kind == "==")
        return pd.Series(COMPARISONS[node.kind](*map(self.vector, node.children)), dtype=bool)

    def _interaction(self, node: Node) -> PandasSeries:
        """Labels such as "a.x", the first factor varying fastest."""
        each = list(map(self.labels, node.children))
        if node.text not in self.learned:
            self.learned[node.text] = tuple(
                map(Levels.learn, each, [x.label for x in node.children], strict=True)
            )
        codes = [
            levels.encode(values)
            for levels, values in zip(self.learned[node.text], each, strict=True)
        ]
        cells, examples = distinct_rows(codes[::-1])
        names = [
            ".".join(
                str(
                    levels.labels[level_codes[row]]
                    if level_codes[row] < len(levels)
                    else tidy(values.iloc[row])
                )
                for levels, level_codes, values in zip(
                    self.learned[node.text], codes, each, strict=True
                )
            )
            for row in examples
        ]
        if len(set(names)) < len(names):
            raise FormulaError(f"Two combinations in {node.text} have one name. Write a:b instead.")
        return pd.Series(pd.Categorical.from_codes(cells, pd.Index(names)))

    def learn(self, name: str, x: Array, counts: Array, options: dict[str, Any]) -> Any:
        return LEARNED[name](x, counts, **options)

    def _with_options(self, node: Node) -> Any:
        function, argument, options = WITH_OPTIONS[node.value], node.children[0], _options(node)
        if node.value == "relevel":
            return function(self.labels(argument), argument.label * self.is_training, **options)
        x = self.vector(argument)
        if node.value not in LEARNED:
            with np.errstate(all="ignore"):
                return function(x, None, **options)
        if node.text not in self.learned:
            counts = np.ones(len(x)) if self.frequencies is None else self.frequencies
            self.learned[node.text] = self.learn(node.value, x, counts, options)
        return np.asarray(self.learned[node.text](x))
