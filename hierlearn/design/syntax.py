"""Formula text to a syntax tree: formulae's parser, taught R's operators. No text is ever run."""

import math
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

from formulae import expr
from formulae.parser import ParseError, Parser
from formulae.scanner import ScanError, Scanner

from hierlearn import limits
from hierlearn.errors import FormulaError

_NUMBER = re.compile(r"([0-9]{1,30}\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_PLAIN_NAME = re.compile(r"[^\W\d][\w.]*")
_TRUTHS = {"TRUE": True, "FALSE": False}
_CONSTANTS = {"T": True, "F": False, "pi": math.pi}  # unless the table has such a column
_SPECIAL = re.compile(r"%(in|/)?%")
_BRMS_ADVICE = (
    "A response takes no bar. For brms's k | trials(n), write p(k, n). For y | se(s), pass "
    "se='s', and for y | weights(w), give fit a sample_weight"
)


@dataclass(frozen=True)
class Node:
    """A piece of a formula.

    `kind` is name, literal, dot, call, keyword, parentheses, sum, or an operator. `value` is
    the name, literal, function or keyword, a group term's tag, or for a sum each child's sign.
    """

    kind: str
    text: str
    value: Any = None
    children: tuple[Node, ...] = ()

    @property
    def label(self) -> str:
        """How parameter names spell it: a column goes without its backticks."""
        return str(self.value) if self.kind == "name" else self.text

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns it reads."""
        return tuple(dict.fromkeys(node.value for node in self.walk() if node.kind == "name"))

    def walk(self) -> Iterator[Node]:
        """Itself and everything under it, in reading order."""
        yield self
        for child in self.children:
            yield from child.walk()

    def unwrapped(self) -> Node:
        """Itself without enclosing parentheses."""
        return self.children[0].unwrapped() if self.kind == "parentheses" else self


def column(name: str) -> Node:
    """The node for a column."""
    return Node("name", name if _PLAIN_NAME.fullmatch(name) else f"`{name}`", name)


def call(function: str, argument: Node) -> Node:
    """The node for a function of one argument."""
    return Node("call", f"{function}({argument.text})", function, (argument,))


def pointed(text: str, position: int, problem: str) -> FormulaError:
    """An error with a caret under the offending text."""
    start = max(0, position - 60)
    line = re.sub(r"\s", " ", text[start : position + 40])
    return FormulaError(f"{problem}\n    {line}\n    {' ' * (position - start)}^")


class _Scanner(Scanner):
    def add_token(self, kind: str, literal: Any = None) -> None:
        super().add_token(kind, literal)
        self.tokens[-1].position = self.start

    def _take(self, length: int, kind: str, literal: Any = None) -> None:
        self.current = self.start + length
        self.add_token(kind, literal)

    def scan_token(self) -> None:
        code, start = self.code, self.start
        first = code[start]
        if number := _NUMBER.match(code, start):
            text = number.group()
            self._take(len(text), "NUMBER", int(text) if text.isdigit() else float(text))
        elif first in "`'\"":
            end = code.find(first, start + 1)
            if end < 0:
                raise ScanError(f"This {first} is never closed")
            self._take(
                end + 1 - start, "BQNAME" if first == "`" else "STRING", code[start + 1 : end]
            )
        elif first == "^":
            self._take(1, "STAR_STAR")
        elif special := _SPECIAL.match(code, start):
            self._take(len(special.group()), "SPECIAL")
        elif first == "&":
            self._take(1, "AND")
        elif code.startswith("||", start):
            self._take(2, "PIPE")
        elif first == "_" or (first == "." and not code[start + 1 : start + 2].isdigit()):
            self.advance()
            self.identifier()
        elif first.isdigit() or first in ".[]":
            raise ScanError(f"Unexpected character: {first}")
        else:
            super().scan_token()


class _Parser(Parser):
    depth = 0

    def _chain(self, kind: str, operand: Callable[[], Any]) -> Any:
        result = operand()
        while self.match(kind):
            result = expr.Binary(result, self.previous(), operand())
        return result

    def comparison(self) -> Any:
        return self._chain("AND", self._negation)

    def _negation(self) -> Any:
        if self.match("BANG"):
            return expr.Unary(self.previous(), super().comparison())
        return super().comparison()

    def interaction(self) -> Any:
        return self._chain("SPECIAL", super().interaction)

    def multiple_interaction(self) -> Any:
        return self.unary()

    def unary(self) -> Any:
        # As in R, a power binds more tightly than a sign and groups to the right.
        self.depth += 1
        if self.depth > limits.FORMULA_NESTING:
            raise ParseError(f"A formula may nest {limits.FORMULA_NESTING} levels deep at most")
        if self.match(["PLUS", "MINUS"]):
            result = expr.Unary(self.previous(), self.unary())
        else:
            result = self.call()
            if self.match("STAR_STAR"):
                result = expr.Binary(result, self.previous(), self.unary())
        self.depth -= 1
        return result


def parse(text: str, columns: Collection[str] = tuple(_CONSTANTS)) -> tuple[Node | None, Node]:
    """The two sides of a formula; the left is None if it has none.

    T, F and pi are constants unless the table has `columns` of those names.
    """
    if not isinstance(text, str) or not text.strip():
        raise FormulaError(f"A formula is text such as 'y ~ x + (1|group)', not {text!r}.")
    if len(text) > limits.FORMULA_LENGTH:
        raise FormulaError(
            f"The formula has {len(text):,} characters; the limit is {limits.FORMULA_LENGTH:,}. "
            "Write '.' for all other columns."
        )
    scanner = _Scanner(text)
    try:
        tokens = scanner.scan(add_intercept=False)
    except ScanError as error:
        raise pointed(text, scanner.start, f"{error}.") from None
    parser = _Parser(tokens)
    try:
        left = None if parser.match("TILDE") else parser.addition()
        if left is not None and parser.check("PIPE") and "~" in text:
            raise ParseError(_BRMS_ADVICE)
        if left is not None and not parser.at_end():
            parser.consume("TILDE", _leftover(parser.peek().lexeme))
        elif left is not None:
            return None, _in_context(_convert(left, 0), columns)
        right = parser.addition()
        # In x + 1|g, lme4 would take x into the bar, which is seldom meant.
        if not isinstance(right, expr.Binary) and parser.match("PIPE"):
            right = expr.Grouping(expr.Binary(right, parser.previous(), parser.multiplication()))
        if not parser.at_end():
            raise ParseError(_leftover(parser.peek().lexeme))
    except ParseError as error:
        problem = "The formula ends too early" if parser.at_end() else str(error).rstrip(".")
        raise pointed(text, getattr(parser.peek(), "position", len(text)), f"{problem}.") from None
    return None if left is None else _convert(left, 0), _in_context(_convert(right, 0), columns)


def _in_context(node: Node, columns: Collection[str], in_call: bool = False) -> Node:
    """T, F and pi are constants only inside a call, and (1|p|g) has a tag only outside one."""
    if node.kind == "name" and in_call and node.value in _CONSTANTS and node.value not in columns:
        return Node("literal", node.text, _CONSTANTS[node.value])
    if not in_call and {node.kind, *(x.kind for x in node.children[:1])} <= {"|", "||"}:
        terms, tag = node.children[0].children
        if "||" in (node.kind, node.children[0].kind) or tag.kind not in ("name", "literal"):
            raise FormulaError(f"Cannot read ({node.text}). A tagged term is like (1|p|subject).")
        node = Node("|", node.text, tag.text, (terms, node.children[1]))
    in_call |= node.kind == "call"
    return replace(node, children=tuple(_in_context(x, columns, in_call) for x in node.children))


def _leftover(lexeme: str) -> str:
    if lexeme in ("|", "||"):
        return "A group term needs parentheses, as in (1|group)"
    return f"Cannot use {lexeme!r} here. Put odd column names in `backticks` and arithmetic in I()"


def _convert(tree: Any, depth: int) -> Node:
    if depth > 3 * limits.FORMULA_NESTING:
        raise FormulaError(f"A formula may chain {3 * limits.FORMULA_NESTING} operators at most.")
    match tree:
        case expr.Variable():
            name = tree.name.lexeme
            if name == ".":
                return Node("dot", name)
            return Node("literal", name, _TRUTHS[name]) if name in _TRUTHS else column(name)
        case expr.QuotedName():
            return column(tree.expression.literal)
        case expr.Literal():
            return Node("literal", repr(tree.value), tree.value)
        case expr.Grouping():
            inner = _convert(tree.expression, depth + 1)
            return Node("parentheses", f"({inner.text})", None, (inner,))
        case expr.Assign():
            name, value = tree.name.name.lexeme, _convert(tree.value, depth + 1)
            return Node("keyword", f"{name}={value.text}", name, (value,))
        case expr.Call():
            name = _convert(tree.callee, depth + 1).text
            arguments = tuple(_convert(argument, depth + 1) for argument in tree.args)
            return Node("call", f"{name}({', '.join(a.text for a in arguments)})", name, arguments)
        case expr.Unary():
            sign, operand = tree.operator.lexeme, _convert(tree.right, depth + 1)
            if sign == "!":
                return Node("!", sign + operand.text, None, (operand,))
            return Node("sum", sign + operand.text, (sign,), (operand,))
    if tree.operator.lexeme in ("+", "-"):
        return _convert_sum(tree, depth)
    symbol = tree.operator.lexeme
    left, right = _convert(tree.left, depth + 1), _convert(tree.right, depth + 1)
    gap = "" if symbol in (":", "^", "**", "|", "||") else " "
    text = gap.join((left.text, symbol, right.text))
    return Node("^" if symbol == "**" else symbol, text, None, (left, right))


def _convert_sum(tree: Any, depth: int) -> Node:
    """Flatten a chain of + and -, which may be far longer than the nesting limit."""
    signs, children = [], []
    while isinstance(tree, expr.Binary) and tree.operator.lexeme in ("+", "-"):
        signs.append(tree.operator.lexeme)
        children.append(_convert(tree.right, depth + 1))
        tree = tree.left
    first = _convert(tree, depth + 1)
    signs, children = signs[::-1], children[::-1]
    text = first.text + "".join(f" {s} {c.text}" for s, c in zip(signs, children, strict=True))
    return Node("sum", text, ("+", *signs), (first, *children))
