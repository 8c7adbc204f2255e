"""Variables as polynomials, to tell that I(x^2) contains x as x:z does."""

from collections import Counter
from collections.abc import Iterable

from hierlearn.design.syntax import Node
from hierlearn.design.transforms import HIGHEST_DEGREE


def degrees(variables: Iterable[Node]) -> Counter[Node]:
    """The highest power of each base in a product. What is no polynomial is a base itself."""
    return sum(map(_degrees, variables), Counter())


def _degrees(node: Node) -> Counter[Node]:
    if not node.columns:
        return Counter()
    if node.kind == "parentheses" or (node.kind == "call" and node.value in ("I", "scale")):
        return _degrees(node.children[0])
    if node.kind == "*" or (node.kind == "/" and not node.children[1].columns):
        return degrees(node.children)
    if node.kind == "^" and node.children[1].value in range(1, HIGHEST_DEGREE + 1):
        return degrees([node.children[0]] * int(node.children[1].value))
    if node.kind == "sum" and len(varying := [x for x in node.children if x.columns]) == 1:
        return _degrees(varying[0])
    return Counter([node])
