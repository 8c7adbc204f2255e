"""Arithmetic on arrays of operands: an instruction for each entry, or one for all of them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hierlearn.arrays import Array
from hierlearn.engine.scalar_ops import ON_NUMBERS
from hierlearn.engine.sums import collected
from hierlearn.engine.values import Operand, Value, assemble, data, segment, take

type Step = Callable[..., Operand]

add = ON_NUMBERS["Add"]


@dataclass(slots=True)
class Entry:
    """The lanes of a vector that belong to one entry of a packed tensor."""

    vector: Value
    place: int


def varies(entry: Any) -> bool:
    return isinstance(entry, Value | Entry)


def tensor(content: Any) -> Array:
    """An array of objects from an operand, or from nested lists of them."""
    return np.array(content, dtype=object)


class Unrolled:
    """Each entry is an operand, with instructions of its own. That suits many lanes."""

    def at(self, variable: Any) -> Unrolled:
        """The algebra for one of a graph's variables."""
        return self

    def entries(self, function: Callable[[Array], Operand], table: Array) -> Array:
        """An entry for each column of a table whose rows are the lanes."""
        return tensor([function(column) for column in table.T])

    def operands(self, entries: Array) -> Array:
        return entries

    def map(self, function: Step, *tensors: Array) -> Array:
        if all(x.ndim == 0 for x in tensors):
            return tensor(function(*[x.item() for x in tensors]))
        with np.errstate(all="ignore"):
            return tensor(np.frompyfunc(function, len(tensors), 1)(*tensors))

    def reduce(self, step: Step, entries: Array) -> Array:
        """Along the first axis, as is `accumulate`."""
        with np.errstate(all="ignore"):
            if step is add and len(entries) > 1:
                sums = [collected(*column) for column in entries.reshape(len(entries), -1).T]
                return tensor(sums).reshape(entries.shape[1:])
            return tensor(np.frompyfunc(step, 2, 1).reduce(entries))

    def accumulate(self, step: Step, entries: Array) -> Array:
        with np.errstate(all="ignore"):
            entries = UNROLLED.map(collected, entries) if step is add else entries
            return tensor(np.frompyfunc(step, 2, 1).accumulate(entries))


UNROLLED = Unrolled()


class Growing(Unrolled):
    """For one graph at growing lengths. Each vector keeps the entries that it has already."""

    def __init__(self) -> None:
        self._variables: dict[Any, Growing] = defaultdict(Growing)
        self._operands: Sequence[Array] = ()
        self._result = tensor([])

    def at(self, variable: Any) -> Unrolled:
        return self._variables[variable]

    def _kept(self, *operands: Array) -> Array:
        """The last result, as far as its operands were the same."""
        count = min(len(self._result), len(operands[0]))
        differs = np.append(np.zeros(count, dtype=bool), True)
        for old, new in zip(self._operands, operands, strict=False):
            differs[:count] |= old[:count] != new[:count]
        self._operands = operands
        return self._result[: differs.argmax()]

    def map(self, function: Step, *tensors: Array) -> Array:
        if max(x.ndim for x in tensors) != 1:
            return super().map(function, *tensors)
        kept = self._kept(*(alike := np.broadcast_arrays(*tensors)))
        self._result = np.append(kept, super().map(function, *(x[len(kept) :] for x in alike)))
        return self._result

    def reduce(self, step: Step, entries: Array) -> Array:
        return tensor(self.accumulate(step, entries)[-1])

    def accumulate(self, step: Step, entries: Array) -> Array:
        if entries.ndim != 1:
            return super().accumulate(step, entries)
        kept = self._kept(entries)
        rest = np.append(kept[-1:], entries[len(kept) :])
        self._result = np.append(kept[:-1], super().accumulate(step, rest))
        return self._result


@dataclass(frozen=True)
class Packed(Unrolled):
    """The entries lie end to end in one vector. That suits long axes with few `lanes`."""

    lanes: int

    def entries(self, function: Callable[[Array], Operand], table: Array) -> Array:
        return self._split(function(table.T.ravel()), table.shape[1:])

    def operands(self, entries: Array) -> Array:
        def operand(x: Any) -> Any:
            return segment(x.vector, x.place * self.lanes, self.lanes) if type(x) is Entry else x

        return super().map(operand, entries)

    def map(self, function: Step, *tensors: Array) -> Array:
        if not any(varies(entry) for x in tensors for entry in x.flat):
            return super().map(function, *tensors)  # shapes and indices must stay known
        alike = np.broadcast_arrays(*tensors)
        return self._split(function(*map(self._joined, alike)), alike[0].shape)

    def reduce(self, step: Step, entries: Array) -> Array:
        while len(entries) > 1:
            odd = entries[len(entries) // 2 * 2 :]
            entries = np.concatenate([self.map(step, entries[:-1:2], entries[1::2]), odd])
        return tensor(entries[0])

    def accumulate(self, step: Step, entries: Array) -> Array:
        """Brent and Kung's scan, whose work is linear and whose depth is logarithmic."""
        result = entries.copy()
        if len(entries) > 1:
            result[1::2] = self.accumulate(step, self.map(step, entries[:-1:2], entries[1::2]))
            result[2::2] = self.map(step, result[1:-1:2], entries[2::2])
        return self.map(lambda x: x, result)  # in one vector again

    def _split(self, vector: Operand, shape: tuple[int, ...]) -> Array:
        if isinstance(vector, Value) and vector.size > self.lanes:
            return tensor([Entry(vector, k) for k in range(np.prod(shape))]).reshape(shape)
        return np.full(shape, vector, dtype=object)

    def _joined(self, entries: Array) -> Operand:
        numbers, moves = np.zeros(entries.size), defaultdict(list)
        for target, entry in enumerate(entries.flat):
            if isinstance(entry, Entry):
                moves[entry.vector].append((target, entry.place))
            elif isinstance(entry, Value):
                moves[entry].append((target, 0))
            else:
                numbers[target] = entry
        known, parts = data(np.repeat(numbers, self.lanes)), []
        for vector, pairs in moves.items():
            targets, places = np.array(pairs).T[..., None] * self.lanes + np.arange(self.lanes)
            if len(pairs) == entries.size:
                return take(vector, places)
            parts.append((targets, take(vector, places)))
        return assemble(entries.size * self.lanes, parts) + known if parts else known
