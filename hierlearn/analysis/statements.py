"""Statements about parameters, such as "0 < cond[b] < cond[c]". They are parsed, never run."""

import ast
import re
from collections.abc import Callable, Collection, Mapping
from functools import reduce
from typing import Any

import numpy as np

from hierlearn import limits
from hierlearn.arrays import Array
from hierlearn.design.syntax import pointed
from hierlearn.errors import FormulaError, listing, suggestion

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_SYMBOL = r"<=|>=|\*\*|[-+*/^()<>&|,]|(?:and|or|abs|exp|log)\b"
_SPELLINGS = {"&": "and", ",": "and", "|": "or", "^": "**"}
MOST_TOKENS = 400

_OPERATORS: dict[Any, Callable[..., Any]] = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide,
    ast.Pow: np.power, ast.USub: np.negative, ast.UAdd: np.positive,
    ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal,
    ast.And: np.logical_and, ast.Or: np.logical_or,
    "abs": np.abs, "exp": np.exp, "log": np.log,
}  # fmt: skip


class Statement:
    """Comparisons of arithmetic on parameters, joined by and and or."""

    def __init__(self, text: str, names: Collection[str]) -> None:
        if not isinstance(text, str) or len(text) > limits.FORMULA_LENGTH:
            raise FormulaError(
                f"A statement is text of at most {limits.FORMULA_LENGTH:,} characters."
            )
        self.text = text
        self._operands: dict[str, str | float] = {}
        tokens = self._tokens(names)
        if len(tokens) > MOST_TOKENS:
            raise FormulaError(f"A statement may have {MOST_TOKENS} names and operators at most.")
        try:
            # Only our own placeholders and operators reach Python's parser.
            self._tree = ast.parse(" ".join(tokens), mode="eval").body
        except SyntaxError, RecursionError, MemoryError:
            raise self._malformed() from None
        self.names = [name for name in self._operands.values() if isinstance(name, str)]
        if not self.names:
            raise FormulaError(f"{text!r} names no parameter. They are {listing(names)}.")

    def _malformed(self) -> FormulaError:
        return FormulaError(
            f"Cannot read {self.text!r}. Write comparisons such as 'a > 0' or '0 < a < b'."
        )

    def _tokens(self, names: Collection[str]) -> list[str]:
        known = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        pattern = re.compile(
            rf"`(?P<quoted>{known})`|(?P<name>{known})(?![\w.\[:])|(?P<number>{_NUMBER})|(?P<symbol>{_SYMBOL})|\s+"
        )
        tokens, position = [], 0
        while position < len(self.text):
            match = pattern.match(self.text, position)
            if match is None:
                raise pointed(self.text, position, _unreadable(self.text[position:], names))
            if match["symbol"]:
                tokens.append(_SPELLINGS.get(match["symbol"], match["symbol"]))
            elif match.lastgroup:
                tokens.append(f"x{len(tokens)}")
                self._operands[tokens[-1]] = (
                    float(match["number"]) if match["number"] else match[match.lastgroup]
                )
            position = match.end()
        return tokens

    def holds(self, draws: Mapping[str, Array]) -> Array:
        """Whether it is true of each draw."""
        with np.errstate(all="ignore"):
            return self._truth(self._tree, draws)

    def _truth(self, node: ast.expr, draws: Mapping[str, Array]) -> Any:
        if isinstance(node, ast.BoolOp):
            return reduce(_OPERATORS[type(node.op)], [self._truth(x, draws) for x in node.values])
        if not isinstance(node, ast.Compare):
            raise self._malformed()
        sides = [self._number(x, draws) for x in (node.left, *node.comparators)]
        if any(np.isnan(side).any() for side in sides):
            raise FormulaError(
                f"{self.text!r} is undefined for some draws, as the log of a negative is."
            )
        steps = zip(node.ops, sides, sides[1:], strict=False)
        return reduce(np.logical_and, [_OPERATORS[type(op)](a, b) for op, a, b in steps])

    def _number(self, node: ast.expr, draws: Mapping[str, Array]) -> Any:
        match node:
            case ast.Name(id=key) if key in self._operands:
                operand = self._operands[key]
                return draws[operand] if isinstance(operand, str) else np.float64(operand)
            case ast.BinOp(left=left, op=op, right=right):
                return _OPERATORS[type(op)](self._number(left, draws), self._number(right, draws))
            case ast.UnaryOp(op=sign, operand=inner):
                return _OPERATORS[type(sign)](self._number(inner, draws))
            case ast.Call(func=ast.Name(id=name), args=[inner], keywords=[]) if name in _OPERATORS:
                return _OPERATORS[name](self._number(inner, draws))
        raise self._malformed()


def _unreadable(rest: str, names: Collection[str]) -> str:
    if rest[0] in "=!":
        return "An exact value has probability 0. Use < or >, or term_tests() to test a term."
    word = re.split(r"[\s<>=]", rest)[0]
    return f"{word!r} is not a parameter.{suggestion(word, names)} They are {listing(names)}."
