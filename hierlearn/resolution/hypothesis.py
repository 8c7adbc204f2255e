"""The hypotheses that a test of a fixed term compares."""

from dataclasses import dataclass

from hierlearn.design.coding import Atom
from hierlearn.design.formula import Term


@dataclass(frozen=True)
class Hypothesis:
    """One side of a test that a term has no effect or, for (), that the grand mean is `value`.

    An alternative with a `step` is confined to that side of the null, at about that scale.
    The terms in `absent` are zero under either side.
    """

    parameter: str
    term: Term
    is_null: bool
    value: float = 0.0
    step: float = 0.0
    absent: tuple[Term, ...] = ()

    def covers(self, atom: Atom) -> bool:
        # In `0 + cond` the factor also holds the mean, which is not its effect.
        return atom.term == self.term and bool(atom.variables) if self.term else not atom.variables
