"""The left side of a formula."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hierlearn.design.expressions import check_expression
from hierlearn.design.syntax import Node
from hierlearn.errors import FormulaError

LOGARITHMS = ("log", "log2", "log10", "log1p")
COUNTS = ("p", "cbind")


def _number(node: Node) -> float | None:
    node = node.children[0] if (node.kind, node.value) == ("keyword", "base") else node
    return (
        float(node.value) if node.kind == "literal" and type(node.value) in (int, float) else None
    )


def _logarithm(node: Node) -> tuple[float, float] | None:
    """For log(column + shift, base) and its kin: the shift, and the natural log of the base."""
    if node.value not in LOGARITHMS or not 1 <= len(node.children) <= 1 + (node.value == "log"):
        return None
    argument, *rest = node.children
    base = _number(rest[0]) if rest else {"log2": 2, "log10": 10}.get(node.value, math.e)
    shift: float | None = 0.0 if argument.kind == "name" else None
    if argument.value in (("+", "+"), ("+", "-")):
        for place, sign in enumerate(argument.value):
            other, number = argument.children[1 - place], _number(argument.children[place])
            if other.kind == "name" and argument.value[1 - place] == "+" and number is not None:
                shift = number if sign == "+" else -number
    if shift is None or not (base and 1 < base < math.inf):
        return None
    return shift + (node.value == "log1p"), math.log(base)


@dataclass(frozen=True)
class Outcome:
    """A formula's left side: a column, a logarithm of one, or counts of successes.

    An estimator's `_family` receives one, and hands it to a `Response`.

    Parameters
    ----------
    node : Node
        The parsed expression.

    Attributes
    ----------
    name : str
        The response column; for counts, that of the successes.
    function : str or None
        What is applied to it, such as "log", "p" or "cbind".
    logarithm : tuple of float or None
        What is added to the column before its log is taken, and the natural log of the base.
    is_counts : bool
        Whether it is ``p(successes, trials)`` or ``cbind(successes, failures)``.

    Examples
    --------
    >>> from hierlearn.design.syntax import parse
    >>> from hierlearn.family import Outcome
    >>> outcome = Outcome.parse(parse("log(rt) ~ 1")[0])
    >>> outcome.name, outcome.function, outcome.is_counts
    ('rt', 'log', False)
    """

    node: Node

    @classmethod
    def parse(cls, left: Node | None) -> Self:
        if left is None:
            raise FormulaError("The formula needs a response, as in 'y ~ x + (1|group)'.")
        node = left.unwrapped()
        if node.kind == "name":
            return cls(node)
        is_counts = node.value in COUNTS and len(node.children) == 2
        is_counts = is_counts and node.children[0].kind == "name"
        if node.kind != "call" or not (is_counts or _logarithm(node)):
            raise FormulaError(
                f"Cannot use {node.text} as a response. Write a column; log, log2, log10 or log1p "
                "of one, perhaps plus a number; "
                "p(successes, trials) or cbind(successes, failures), whose first "
                "argument is a column."
            )
        check_expression(node.children[-1] if is_counts else node)
        return cls(node)

    @property
    def function(self) -> str | None:
        return str(self.node.value) if self.node.kind == "call" else None

    @property
    def logarithm(self) -> tuple[float, float] | None:
        """What is added to the column before its log is taken, and the natural log of the base."""
        return _logarithm(self.node) if self.function else None

    @property
    def name(self) -> str:
        """The column that y stands for."""
        return self.node.columns[0]

    @property
    def is_counts(self) -> bool:
        return self.function in COUNTS

    @property
    def is_logged(self) -> bool:
        return self.function in LOGARITHMS

    def to_column(self, y: Any, xp: Any = np) -> Any:
        """Values of the column, from those of the left side. `xp` is NumPy or PyTensor."""
        if self.logarithm is None:
            return y
        shift, stretch = self.logarithm
        return xp.expm1(y * stretch) if shift == 1 else xp.exp(y * stretch) - shift

    def from_column(self, value: Any, xp: Any = np) -> dict[str, Any]:
        """The column's `value`, the left side's `y`, and the `log_jacobian` between them."""
        y, jacobian = value, xp.zeros_like(value)
        if self.logarithm is not None:
            shift, stretch = self.logarithm
            natural = xp.log1p(value) if shift == 1 else xp.log(value + shift)
            y, jacobian = natural / stretch, -natural - math.log(stretch)
        return {"value": value, "y": y, "log_jacobian": jacobian}

    def require(self, functions: tuple[str, ...], expected: str) -> None:
        """Refuse a left side that a kind of response cannot read."""
        if self.function not in (None, *functions):
            raise FormulaError(f"This model's response is {expected}, not {self.node.text}.")
