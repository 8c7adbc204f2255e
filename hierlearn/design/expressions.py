"""Evaluates a formula's variables on a clean table, with a short list of functions."""

import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hierlearn.design import transforms
from hierlearn.design.labels import NUMBER_REMEDY, Levels, check_not_numbers, is_text
from hierlearn.design.syntax import Node
from hierlearn.errors import DataError, FormulaError, listing, suggestion

MATHEMATICS: dict[str, Callable[..., Any]] = {
    name: getattr(np, name)
    for name in ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos")
}
FACTORS = ("factor", "C", "as.factor")
LEARNED: dict[str, Callable[..., Any]] = {
    "scale": transforms.learn_scale,
    "poly": transforms.learn_poly,
    "bs": transforms.learn_bs,
}
FUNCTIONS = ("I", *FACTORS, *LEARNED, *MATHEMATICS)
ARITHMETIC: dict[str, Callable[..., Any]] = {
    "*": operator.mul,
    "/": operator.truediv,
    "^": np.power,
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
        if not operands or (len(operands) > 1 and node.value not in LEARNED):
            raise FormulaError(f"In {node.text}, {node.value}() takes one argument.")
        if node.value in LEARNED:
            _options(node)
        operands = operands[:1]
    elif node.kind not in ("name", "literal", "parentheses", "sum", *ARITHMETIC, *COMPARISONS):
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
    return node.kind in COMPARISONS or (node.kind == "call" and node.value in FACTORS)


def _constant(node: Node) -> Any:
    if node.kind == "literal":
        return node.value
    if (node.kind, node.value) == ("call", "c"):
        return tuple(map(_constant, node.children))
    if node.value == ("-",) and isinstance(number := _constant(node.children[0]), int | float):
        return -number
    raise FormulaError(f"{node.text} must be a number, TRUE, FALSE or c(numbers).")


def _options(call: Node) -> dict[str, Any]:
    """The arguments of a learned transform after its first, by name."""
    rest = call.children[1:]
    named = {
        node.value.lower().replace(".", "_"): _constant(node.children[0])
        for node in rest
        if node.kind == "keyword"
    }
    positional = [_constant(node) for node in rest if node.kind != "keyword"]
    try:
        bound = inspect.signature(LEARNED[call.value]).bind(None, *positional, **named)
    except TypeError as error:
        raise FormulaError(f"Cannot evaluate {call.text}: {error}.") from None
    return dict(list(bound.arguments.items())[1:])


class Scope:
    """A table and what transforms have learned. Those not in `learned` learn from this table."""

    def __init__(
        self,
        table: pd.DataFrame,
        learned: dict[str, Any] | None = None,
        frequencies: NDArray[Any] | None = None,
    ) -> None:
        self.table, self.frequencies = table, frequencies
        self.learned = {} if learned is None else learned

    def variable(self, node: Node) -> "pd.Series[Any] | NDArray[Any]":
        """A Series of labels if the variable is a factor, or else columns of numbers."""
        result = self._evaluate(node)
        if isinstance(result, pd.Series) and (is_text(result) or result.dtype.kind in "bO"):
            check_not_numbers(result, node.label)
            return result
        return self.numbers(node, result)

    def labels(self, node: Node) -> "pd.Series[Any]":
        """The variable as labels, whatever its type."""
        result = self._evaluate(node)
        if isinstance(result, pd.Series):
            return result
        return pd.Series(self.vector(node, result))

    def numbers(self, node: Node, result: Any = None) -> NDArray[Any]:
        """The variable as finite floats, one row for each of the table's."""
        numbers = self._floats(node, self._evaluate(node) if result is None else result)
        numbers = np.broadcast_to(numbers, (len(self.table), numbers.shape[1]))
        if not np.isfinite(numbers).all():
            row = self.table.iloc[int(np.isfinite(numbers).all(axis=1).argmin())]
            where = ", ".join(f"{name!r} is {row[name]}" for name in node.columns)
            raise DataError(
                f"{node.text} is not a finite number where {where or 'it stands'}. "
                "Remove or correct such rows."
            )
        return numbers

    def vector(self, node: Node, result: Any = None) -> NDArray[Any]:
        """The variable as one finite float for each row."""
        numbers = self.numbers(node, result)
        if numbers.shape[1] != 1:
            raise FormulaError(f"{node.text} has several columns where one is needed.")
        return numbers[:, 0]

    def _floats(self, node: Node, result: Any) -> NDArray[Any]:
        if isinstance(result, str) or result is None:
            raise FormulaError(f"{node.text} is not a number.")
        if isinstance(result, pd.Series):
            if isinstance(result.dtype, pd.CategoricalDtype):
                result = pd.Series(np.asarray(result))
            if result.dtype.kind in "mM":
                raise DataError(
                    f"Column {node.label!r} holds dates or times, such as {result.iloc[0]}. "
                    "Convert it to a number, such as days since the start, or to labels."
                )
            if result.dtype.kind not in "biuf":
                example = result[pd.to_numeric(result.astype(object), errors="coerce").isna()]
                raise DataError(
                    f"Column {node.label!r} must hold numbers, but holds text or categories such "
                    f"as {[*example, *result][0]!r}. {NUMBER_REMEDY}"
                )
        numbers = np.asarray(result, dtype=float)
        return numbers if numbers.ndim == 2 else numbers.reshape(-1, 1)

    def _operand(self, node: Node) -> NDArray[Any]:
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
        if node.value in FACTORS:
            return self.labels(node.children[0]).astype("category")
        if node.value in LEARNED:
            return self._transform(node)
        operands = [self._operand(child) for child in node.children]
        with np.errstate(all="ignore"):
            if node.kind == "sum":
                return sum(x if s == "+" else -x for s, x in zip(node.value, operands, strict=True))
            return (MATHEMATICS.get(node.value) or ARITHMETIC[node.kind])(*operands)

    def _compare(self, node: Node) -> "pd.Series[Any]":
        texts = [child.value for child in node.children if isinstance(child.value, str)]
        quoted = [child.kind == "literal" and child.value in texts for child in node.children]
        left: Any
        right: Any
        if any(quoted) and node.kind in ("==", "!="):
            other, label = node.children if quoted[1] else node.children[::-1]
            left, right = Levels(other.label, (label.value,)).encode(self.labels(other)), 0
        else:
            left, right = (self.vector(child) for child in node.children)
        return pd.Series(COMPARISONS[node.kind](left, right), dtype=bool)

    def _transform(self, node: Node) -> NDArray[Any]:
        x = self.vector(node.children[0])
        if node.text not in self.learned:
            trials = x if self.frequencies is None else np.repeat(x, self.frequencies.astype(int))
            try:
                self.learned[node.text] = LEARNED[node.value](trials, **_options(node))
            except (ValueError, TypeError) as error:
                raise FormulaError(f"Cannot evaluate {node.text}: {error}") from None
        return np.asarray(self.learned[node.text](x))
