"""Writes one stage's instructions, for its values and then for their gradient."""

from __future__ import annotations  # else the inner functions evaluate theirs at each call

import struct
from collections.abc import Callable, Mapping
from typing import Any

from hierlearn.arrays import Array
from hierlearn.engine import instructions as ins
from hierlearn.engine.values import Operand, Value, positions

# These fill a whole vector of the workspace; everything else works lane by lane.
WHOLE = frozenset({"input", "assemble", "product", "integral", "call"})
NO_GRADIENT = (ins.FILL, ins.DATA, ins.LESS, ins.LESS_EQUAL, ins.EQUAL)

# A multiple of a register, or with None of 1. Carrying the multiple along saves passes.
type Adjoint = tuple[float, int | None]


def _bits(number: float) -> int:
    return int(struct.unpack("q", struct.pack("d", number))[0])


def _number(bits: int) -> float:
    return float(struct.unpack("d", struct.pack("q", bits))[0])


class Code:
    """Each register is written once, so adjoints can share registers freely.

    `places` locates stored Values in the workspace, `targets` gives each put's vector, and
    `address` keeps an array alive and gives its address.
    """

    def __init__(
        self,
        places: Mapping[Value, int],
        targets: Mapping[Any, Value],
        address: Callable[[Array], int],
    ) -> None:
        self.places, self.targets, self.address = places, targets, address
        self.lines: list[tuple[int, ...]] = []
        self.registers = 0
        self._held: dict[Operand | Adjoint, int] = {}

    def add(self, value: Value) -> None:
        """Compute a value, and write it wherever later stages look for it."""
        if value.op == "put":
            register = self._fetch(value.operands[0])
            form, offset, index = self._addressing(value)
            place = self.places[self.targets[value]] + offset
            self.lines.append((ins.WRITE + form, register, place, index, _bits(1.0)))
            return
        if value.op not in ("take", "data"):
            self._held[value] = self._compute(value)
        if value in self.places:
            write = ins.WRITE_ONE if value.size == 1 else ins.WRITE
            self.lines.append((write, self._fetch(value), self.places[value], 0, _bits(1.0)))

    def _emit(self, op: int, a: int, b: int = 0, c: int = 0) -> int:
        register = self.registers
        self.registers += ins.REGISTERS.get(op, 1)
        self.lines.append((op, register, a, b, c))
        return register

    def _addressing(self, value: Value) -> tuple[int, int, int]:
        """The cheapest form of READ or WRITE for the value's positions, and its operands."""
        index = positions(value)
        first = int(index[0])
        if index.size == 1 or (index[-1] == first and (index == first).all()):
            return ins.READ_ONE - ins.READ, first, 0
        if index[-1] == first + index.size - 1 and (index[1:] > index[:-1]).all():
            return 0, first, 0
        return ins.GATHER - ins.READ, 0, self.address(index)

    def _fetch(self, operand: Any) -> int:
        if operand not in self._held:
            if not isinstance(operand, Value):
                register = self._emit(ins.FILL, _bits(operand))
            elif operand.op == "data":
                register = self._emit(ins.DATA, self.address(operand.constant))
            elif operand.op == "take":
                form, offset, index = self._addressing(operand)
                table: Any = operand.operands[0]
                register = self._emit(ins.READ + form, self.places[table] + offset, index)
            else:
                read = ins.READ_ONE if operand.size == 1 else ins.READ
                register = self._emit(read, self.places[operand])
            self._held[operand] = register
        return self._held[operand]

    def _compute(self, value: Value) -> int:
        if value.op == "slope":
            return self._held[value.operands[0]] + 1
        if value.op == "affine":
            source = self._fetch(value.operands[0])
            return self._emit(ins.AFFINE, source, *map(_bits, value.constant))
        if value.op == "multiply":
            for known, other in (value.operands, value.operands[::-1]):
                if isinstance(known, Value) and known.op == "data":
                    return self._emit(ins.SCALE, self._fetch(other), self.address(known.constant))
        return self._emit(getattr(ins, value.op.upper()), *map(self._fetch, value.operands))

    def differentiate(self, shift: int, result_place: int | None) -> None:
        """Append the reverse pass. The workspace's gradient lies `shift` places further on.

        A stage that writes only to the program's result names its place: the first entry's
        gradient is known to be 1.
        """
        lines = self.lines[::-1]
        constant = {line[1] for line in lines if line[0] in NO_GRADIENT}
        adjoints: dict[int, Adjoint] = {}

        def carry(register: int, share: Callable[[], Adjoint]) -> None:
            if register not in constant:
                received = share()
                adjoints[register] = (
                    self._sum(adjoints[register], received) if register in adjoints else received
                )

        for op, out, a, b, c in lines:
            if op == ins.WRITE_ONE and a == result_place:
                carry(out, lambda: (1.0, None))
            elif op in ins.STORES:
                read = (op - ins.WRITE + ins.READ, a + shift, b)
                carry(out, lambda read=read: (1.0, self._emit(*read)))  # type: ignore[misc]
            elif out in adjoints and op <= ins.GATHER:
                scale, register = adjoints[out]
                store = (op - ins.READ + ins.WRITE, self._realised((1.0, register)), a + shift, b)
                self.lines.append((*store, _bits(scale)))
            elif out in adjoints:
                for operand, share in self._shares(op, out, a, b, c, adjoints[out]):
                    carry(operand, share)

    def _shares(
        self, op: int, out: int, a: int, b: int, c: int, adjoint: Adjoint
    ) -> list[tuple[int, Callable[[], Adjoint]]]:
        """The chain rule: for each operand, how to write what it receives."""
        scale, register = adjoint

        def times(slope: int, factor: float = 1.0) -> Callable[[], Adjoint]:
            return lambda: (
                scale * factor,
                slope if register is None else self._emit(ins.CHAIN, register, slope),
            )

        def chosen(first: bool) -> Callable[[], Adjoint]:
            def branches() -> tuple[int, ...]:
                return (self._realised((1.0, register)), self._fetch(0.0))[:: 1 if first else -1]

            return lambda: (scale, self._emit(ins.SELECT, a, *branches()))

        if op == ins.AFFINE:
            return [(a, lambda: (scale * _number(b), register))]
        if op == ins.SCALE:
            line = (ins.DATA, b) if register is None else (ins.SCALE, register, b)
            return [(a, lambda: (scale, self._emit(*line)))]
        if op in (ins.ADD, ins.SUBTRACT):
            return [
                (a, lambda: adjoint),
                (b, lambda: (scale if op == ins.ADD else -scale, register)),
            ]
        if op == ins.MULTIPLY:
            return [(a, times(a, 2.0))] if a == b else [(a, times(b)), (b, times(a))]
        if op == ins.SELECT:
            return [(b, chosen(True)), (c, chosen(False))]
        return [(a, times(out + 1)), (b, times(out + 2))][: 1 if op >= ins.EXP else 2]

    def _realised(self, adjoint: Adjoint) -> int:
        scale, register = adjoint
        if register is None:
            return self._fetch(scale)
        if scale != 1 and adjoint not in self._held:
            self._held[adjoint] = self._emit(ins.AFFINE, register, _bits(scale), _bits(0.0))
        return register if scale == 1 else self._held[adjoint]

    def _sum(self, left: Adjoint, right: Adjoint) -> Adjoint:
        if left[1] == right[1]:
            return left[0] + right[0], left[1]
        (scale, register), (other_scale, other) = (
            (right, left) if left[1] is None else (left, right)
        )
        if register is None or not scale:
            return other_scale, other
        if other is None:
            return scale, self._emit(ins.AFFINE, register, _bits(1.0), _bits(other_scale / scale))
        if other_scale == -scale:
            return scale, self._emit(ins.SUBTRACT, register, other)
        return scale, self._emit(ins.ADD, register, self._realised((other_scale / scale, other)))
