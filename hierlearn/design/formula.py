"""R's algebra of terms: what the right side of a formula says is in the model."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

import pandas as pd

from hierlearn import limits
from hierlearn.design.expressions import check_expression, is_factor
from hierlearn.design.syntax import Node, column
from hierlearn.errors import FormulaError

type Term = tuple[Node, ...]  # the product of its variables; () is the intercept


def term_label(term: Term) -> str:
    """The term's name in parameter names and prior keys."""
    return ":".join(variable.label for variable in term) or "Intercept"


def columns_of(nodes: Iterable[Node]) -> tuple[str, ...]:
    """The columns that the nodes read, each once and in order."""
    return tuple(dict.fromkeys(name for node in nodes for name in node.columns))


def _sum_text(terms: Sequence[Term]) -> list[str]:
    named = [":".join(variable.text for variable in term) for term in terms if term]
    return ["1" if () in terms else "0", *named]


@dataclass(frozen=True)
class GroupTerm:
    """(terms | factors), or with `correlated` false (terms || factors).

    Different parameters' terms with one `tag` and grouping are correlated. A tag is the user's
    text, or a number that the library gave.
    """

    terms: tuple[Term, ...]
    factors: Term
    correlated: bool
    tag: str | int | None = None

    def has_mean(self, table: pd.DataFrame) -> bool:
        """Whether groups can differ by a constant: by an intercept, or as in (0 + cond|subject)."""
        return any(all(is_factor(node, table) for node in term) for term in self.terms)

    @property
    def text(self) -> str:
        bar = f"|{self.tag}|" if isinstance(self.tag, str) else "|" if self.correlated else "||"
        return f"({' + '.join(_sum_text(self.terms))}{bar}{_sum_text([self.factors])[1]})"


@dataclass(frozen=True)
class Formula:
    """The right side of a formula, expanded. Its last `implied` groups were added by default."""

    terms: tuple[Term, ...]
    groups: tuple[GroupTerm, ...] = ()
    offsets: tuple[Node, ...] = ()
    implied: int = 0

    def adding(self, *groups: GroupTerm) -> Formula:
        """With further group terms, which the user did not write."""
        return replace(self, groups=self.groups + groups, implied=self.implied + len(groups))

    def tagged(self) -> Formula:
        """With a tag on each group term, so that all who inherit it share its covariance."""
        groups = (
            replace(g, tag=place if g.tag is None else g.tag) for place, g in enumerate(self.groups)
        )
        return replace(self, groups=tuple(groups))

    def as_written(self) -> Formula:
        """Without the implied group terms."""
        return replace(self, groups=self.groups[: len(self.groups) - self.implied], implied=0)

    @property
    def text(self) -> str:
        parts = [*_sum_text(self.terms), *(f"offset({node.text})" for node in self.offsets)]
        return " + ".join(parts + [group.text for group in self.groups])

    @property
    def variables(self) -> tuple[Node, ...]:
        """Its predictors, fixed or left of a bar."""
        terms = [*self.terms, *(term for group in self.groups for term in group.terms)]
        return tuple(dict.fromkeys(variable for term in terms for variable in term))

    @property
    def group_columns(self) -> tuple[str, ...]:
        return columns_of(factor for group in self.groups for factor in group.factors)

    @property
    def columns(self) -> tuple[str, ...]:
        named = columns_of([*self.variables, *self.offsets]) + self.group_columns
        return tuple(dict.fromkeys(named))

    def without(self, absent: Callable[[Node], bool], constant: Callable[[Node], bool]) -> Formula:
        """Drop terms with an absent variable, and take constant variables out of their terms."""

        def reduced(terms: Sequence[Term]) -> tuple[Term, ...]:
            kept = [
                tuple(variable for variable in term if not constant(variable))
                for term in terms
                if not any(map(absent, term))
            ]
            # In `0 + cond`, the factor stood in for the intercept.
            return tuple(sorted(_unique(kept or [()] if terms else []), key=len))

        groups = []
        seen: set[tuple[frozenset[Node], Term]] = set()
        for group in self.groups:
            factors = tuple(factor for factor in group.factors if not constant(factor))
            if not factors or any(map(absent, group.factors)):
                continue
            had = {term for key, term in seen if key == frozenset(factors)}
            emptied = all(any(map(absent, term)) for term in group.terms)
            if terms := tuple(t for t in reduced(group.terms) if t not in had and not emptied):
                seen |= {(frozenset(factors), term) for term in terms}
                groups.append(replace(group, terms=terms, factors=factors))
        offsets = tuple(node for node in self.offsets if not absent(node))
        return Formula(reduced(self.terms), tuple(groups), offsets)


def _unique(terms: Iterable[Term]) -> list[Term]:
    found: dict[frozenset[Node], Term] = {}
    for term in terms:
        found.setdefault(frozenset(term), tuple(dict.fromkeys(term)))
        if len(found) > limits.FIXED_COLUMNS:
            raise FormulaError(
                f"The formula expands to more than {limits.FIXED_COLUMNS:,} terms, the limit. "
                "Leave out the highest interactions."
            )
    return list(found.values())


@dataclass
class _Expansion:
    """Walks one sum of terms, noting on the way what is not a term."""

    dot: Sequence[str]
    intercept: bool = True
    groups: list[GroupTerm] = field(default_factory=list)
    offsets: list[Node] = field(default_factory=list)
    order: dict[Node, int] = field(default_factory=dict)

    def finish(self, node: Node, outermost: bool) -> tuple[Term, ...]:
        found = self.terms(node, additive=outermost)
        terms = [tuple(sorted(term, key=self.order.__getitem__)) for term in found]
        return ((),) * self.intercept + tuple(sorted(terms, key=len))

    def terms(self, node: Node, additive: bool = False, adding: bool = True) -> list[Term]:
        node = node.unwrapped()
        if node.kind == "sum":
            return self._sum(node, additive, adding)
        if node.kind == "literal" and node.text in ("0", "1"):
            self.intercept = (node.text == "1") == adding
            return []
        if node.kind in ("|", "||") or (node.kind, node.value) == ("call", "offset"):
            if not (additive and adding):
                raise FormulaError(f"{node.text} can only be added to a formula as a whole term.")
            self._add_special(node)
            return []
        if node.kind in (":", "*", "/", "^", "%in%"):
            return self._product(node)
        if node.kind not in ("name", "call", "dot"):
            raise FormulaError(f"{node.text} is not a term. For arithmetic, write I({node.text}).")
        variables = [column(name) for name in self.dot] if node.kind == "dot" else [node]
        for variable in variables:
            check_expression(variable)
            self.order.setdefault(variable, len(self.order))
        return [(variable,) for variable in variables]

    def _sum(self, node: Node, additive: bool, adding: bool) -> list[Term]:
        found: list[Term] = []
        for sign, child in zip(node.value, node.children, strict=True):
            terms = self.terms(child, additive, adding == (sign == "+"))
            if sign == "+":
                found += terms
            elif terms and len(node.children) == 1:
                raise FormulaError(f"{node.text} has nothing before it to remove terms from.")
            else:
                removed = set(map(frozenset, terms))
                found = [term for term in found if frozenset(term) not in removed]
        return _unique(found)

    def _product(self, node: Node) -> list[Term]:
        left = self.terms(node.children[0])
        if node.kind == "^":
            degree = node.children[1].value
            if type(degree) is not int or degree < 1 or len(left) < 2:
                raise FormulaError(
                    f"In {node.text}, ^ crosses terms up to a whole order, as in (a + b + c)^2. "
                    f"For a power, write I({node.text})."
                )
            crossed = left
            for _ in range(min(degree, len(left)) - 1):
                crossed = _unique(a + b for a in left for b in crossed)
            return crossed
        right = self.terms(node.children[1])
        if not (left and right):
            raise FormulaError(f"Each side of {node.kind} in {node.text} needs a term.")
        if node.kind == "/":
            outer = tuple(variable for term in left for variable in term)
            return _unique(left + [outer + term for term in right])
        if node.kind == "%in%":
            right = [tuple(variable for term in right for variable in term)]
        crossed = _unique(a + b for a in left for b in right)
        return _unique(left + right + crossed) if node.kind == "*" else crossed

    def _add_special(self, node: Node) -> None:
        if node.kind == "call":
            if len(node.children) != 1:
                raise FormulaError(f"{node.text} takes one argument.")
            check_expression(node.children[0])
            self.offsets.append(node.children[0])
            return
        terms = _Expansion(self.dot).finish(node.children[0], outermost=False)
        if not terms:
            raise FormulaError(f"({node.text}) has no effect left of its bar.")
        for factors in _groupings(node.children[1]):
            self.groups.append(GroupTerm(terms, factors, node.kind == "|", node.value))


def _groupings(node: Node) -> list[Term]:
    node = node.unwrapped()
    if node.kind in (":", "/"):
        outer, inner = map(_groupings, node.children)
        if node.kind == "/":
            return outer + [tuple(dict.fromkeys(factors + outer[-1])) for factors in inner]
        if len(outer) == len(inner) == 1:
            return [tuple(dict.fromkeys(outer[0] + inner[0]))]
    if node.kind not in ("name", "call"):
        raise FormulaError(f"Right of a bar, write a column, a:b or a/b, not {node.text}.")
    check_expression(node)
    return [(node,)]


def expand(right: Node, others: Collection[str] = (), taken: Collection[str] = ()) -> Formula:
    """Expand a right side. A dot stands for the `others` that are not `taken` or a grouping."""
    bars = (node.children[1] for node in right.walk() if node.kind in ("|", "||"))
    excluded = {*taken, *columns_of(bars)}
    expansion = _Expansion([name for name in others if name not in excluded])
    terms = expansion.finish(right, outermost=True)
    groups = tuple(dict.fromkeys(expansion.groups))
    return Formula(terms, groups, tuple(dict.fromkeys(expansion.offsets)))
