"""Schedules Values into the stages and instructions that the machine runs."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
from scipy import sparse

from hierlearn.arrays import Array
from hierlearn.engine import ascent
from hierlearn.engine.assembler import WHOLE, Code
from hierlearn.engine.dense import room_to_integrate
from hierlearn.engine.machine import (
    CALL,
    INTEGRAL,
    LANES,
    PRODUCT,
    RECORD_LENGTH,
    from_python,
    machine,
)
from hierlearn.engine.packs import PACK, padded
from hierlearn.engine.tightening import tighten
from hierlearn.engine.values import Operand, Value, concatenate

BLOCK_BUDGET = 4000  # numbers in a block's registers, to stay in the fastest caches
NARROWEST, WIDEST = 64, 496  # lanes in a block
WORTH_TIGHTENING = 24  # lanes
SPARSE_ENTRY, ROW_OVERHEAD = 4, 4  # what these cost, in dense and in sparse entries
NUMBERS_PER_CALL = 20_000_000  # between calls Python can notice Ctrl-C


class Program:
    """A function from a vector to a vector; if `differentiable`, the first result has a gradient.

    `cost` is roughly its number of operations, and `address` is its plan for the machine.
    """

    def __init__(self, source: Value, result: Value, *, differentiable: bool = False) -> None:
        if result.op != "assemble":
            raise ValueError("A program's result must come from assemble, concatenate or total.")
        plan = _Plan(source, result, differentiable)
        self._differentiable = differentiable
        self.size, self.result_size, self.cost = source.size, result.size, plan.cost
        self._arrays = plan.arrays  # the plan holds their addresses
        self._records = np.array(plan.records, dtype=np.int64)
        self.address: int = self._records.ctypes.data
        self._evaluate = from_python(machine().evaluate)

    def __call__(self, points: Array) -> Array:
        """Results for an array of points, along its last axis."""
        return self._run(points, differentiate=False)[0]

    def gradient(self, points: Array) -> tuple[Array, Array]:
        """The first result and its gradient at each point."""
        if not self._differentiable:
            raise ValueError("This program was not built to be differentiated.")
        results, gradients = self._run(points, differentiate=True)
        return results[..., 0], gradients

    def of(self, vector: Operand) -> Value:
        """The first result, as a part of another program, which need not build it again."""
        if not self._differentiable:
            raise ValueError("Only a differentiable program can be part of another.")
        if getattr(vector, "size", 1) != self.size or not isinstance(vector, Value):
            vector = concatenate([vector], self.size)
        return Value("call", (vector,), 1, self)

    def climb(
        self, start: Array, offsets: Array, scales: Array, tolerance: float, iterations: int
    ) -> Array:
        """Towards a peak of the first result's mean over the offsets from a point.

        It ends where no slope exceeds the tolerance, in units of the scales.
        """
        offsets, stride = np.ascontiguousarray(offsets, dtype=float), padded(self.size)
        if not self._differentiable or offsets.shape[1] != self.size:
            raise ValueError(f"A climb needs a gradient, and offsets of {self.size} numbers.")
        memory = np.zeros(ascent.ROWS * stride + 2 * ascent.REMEMBERED)
        rows = memory[: ascent.ROWS * stride].reshape(-1, stride)[:, : self.size]
        rows[ascent.POINT], rows[ascent.SCALES] = start, scales
        buffer = np.zeros(2 * self.size + self.result_size + PACK)
        fields = [machine().evaluate.address, self.address, memory.ctypes.data, offsets.ctypes.data]
        fields += [
            len(offsets),
            buffer.ctypes.data,
            iterations,
            np.float64(tolerance).view(np.int64),
        ]
        task = np.array(fields, dtype=np.int64)
        from_python(machine().climb)(task.ctypes.data, self.size, 0, 0, 0)
        return rows[ascent.POINT].copy()

    def _run(self, points: Array, differentiate: bool) -> tuple[Array, Array]:
        points = np.ascontiguousarray(points, dtype=float)
        if points.shape[-1] != self.size:
            raise ValueError(f"This program maps {self.size} numbers to {self.result_size}.")
        results = np.empty((*points.shape[:-1], self.result_size))
        gradients = np.empty(points.shape if differentiate else 0)
        count, batch = points.size // self.size, max(1, NUMBERS_PER_CALL // self.cost)
        for start in range(0, count, batch):
            skipped = 8 * start * self.size
            self._evaluate(
                min(batch, count - start) * self.size,
                points.ctypes.data + skipped,
                gradients.ctypes.data + skipped if differentiate else 0,
                results.ctypes.data + 8 * start * self.result_size,
                self.address,
            )
        return results, gradients


def _distinct(result: Value) -> list[Value]:
    """Copies of the Values behind a result, operands first, with equal ones merged."""
    merged: dict[Any, Value] = {}
    copies: dict[Value, Value] = {}
    pending = [(result, False)]
    while pending:
        value, has_operands = pending.pop()
        if value in copies:
            continue
        if not has_operands:
            pending.append((value, True))
            pending += [(x, False) for x in value.operands if isinstance(x, Value)]
            continue
        operands = tuple([copies[x] if isinstance(x, Value) else x for x in value.operands])
        if value.op in ("put", "product"):
            key: Any = value
        else:
            constant = value.constant.tobytes() if value.op == "data" else value.constant
            key = (value.op, operands, value.size, constant)
        if key not in merged:
            merged[key] = Value(value.op, operands, value.size, value.constant)
        copies[value] = merged[key]
    return list(merged.values())


class _Plan:
    """Runs each operation as late as possible, so that work on rows fuses into one stage."""

    def __init__(self, source: Value, result: Value, differentiable: bool) -> None:
        values = _distinct(result)
        self.differentiable = differentiable
        self.arrays: list[Any] = []
        self.scratch, self.cost = 0, 1
        self._passing = 0  # the most scratch that a stage needs only while it runs
        self.places: dict[Value, int] = {}
        self.targets = {put: v for v in values if v.op == "assemble" for put in v.operands}
        self.heights = self._heights(values)
        stored = {v for v in values if v.op in WHOLE} | {
            operand
            for value in values
            for operand in value.operands
            if isinstance(operand, Value) and self._must_store(operand, value)
        }
        size = padded(source.size)
        stages = defaultdict(list)
        for value in values:
            if value.op == "input":
                self.places[value] = 0
            elif value in stored:
                self.places[value] = size
                size += padded(value.size)
            if value.op in ("product", "integral", "call"):
                stages[self.heights[value], id(value)].append(value)
            elif value.op == "put" or (value in stored and value.op not in WHOLE):
                stages[self.heights[value], value.size].append(value)
        self.order = {value: position for position, value in enumerate(values)}
        latest_last = sorted(stages, key=lambda key: -key[0])
        self.size, self.result_place = size, self.places[values[-1]]
        records = [self._stage(stages[key]) for key in latest_last]
        header = [len(records), source.size, result.size, self.result_place, self.size]
        self.records = [
            record + [0] * (RECORD_LENGTH - len(record))
            for record in [[*header, self.scratch + self._passing, self._passing], *records]
        ]

    @staticmethod
    def _crosses(operand: Value, user: Value) -> bool:
        whole = user.op in WHOLE or operand.op in WHOLE
        return whole or user.op == "take" or operand.size != user.size

    def _heights(self, values: list[Value]) -> dict[Value, int]:
        heights = dict.fromkeys(values, 0)
        for user in reversed(values):
            for operand in user.operands:
                if isinstance(operand, Value):
                    needed = heights[user] + self._crosses(operand, user)
                    heights[operand] = max(heights[operand], needed)
        return heights

    def _must_store(self, operand: Value, user: Value) -> bool:
        if operand.op == "put":
            return False
        if operand.op in ("take", "data"):  # any stage can fetch these for itself
            return user.op == "take" or user.op in WHOLE
        return self._crosses(operand, user) or self.heights[operand] != self.heights[user]

    def address(self, array: Array) -> int:
        """Of a copy whose rows are whole packs, each within one line of the cache."""
        *rows, length = array.shape
        size = math.prod(rows) * padded(length)
        memory = np.zeros(size + 2 * PACK, array.dtype)
        start = memory.ctypes.data
        skipped = -start % (8 * PACK) // array.itemsize
        memory[skipped : skipped + size].reshape(*rows, padded(length))[..., :length] = array
        self.arrays.append(memory)
        return int(start + skipped * array.itemsize)

    def _reserve(self, size: int) -> int:
        start = self.scratch
        self.scratch += padded(size)
        return start

    def _stage(self, results: list[Value]) -> list[int]:
        first = results[0]
        if first.op == "product":
            return self._product(first)
        if first.op == "integral":
            order, size = first.constant
            self.cost += order**3 // 8
            room = self._reserve(room_to_integrate(order))
            return [INTEGRAL, order, size, *self._ends(first), room]
        if first.op == "call":
            program = first.constant
            self.arrays.append(program)
            self.cost += program.cost
            room = self._reserve(program.size + program.result_size)
            return [CALL, machine().evaluate.address, program.address, *self._ends(first), room]
        code = Code(self.places, self.targets, self.address)
        for value in self._members(results):
            code.add(value)
        ahead, lanes = len(code.lines), first.size
        kept = self.differentiable and self.heights[first] > 1
        if self.differentiable:
            code.differentiate(self.size, None if kept else self.result_place)
        self.cost += ahead * (lanes + 20)
        lines, registers = code.lines, code.registers
        if lanes >= WORTH_TIGHTENING:
            lines, ahead, registers = tighten(lines, ahead)
        width = min(
            padded(lanes), max(NARROWEST, min(WIDEST, BLOCK_BUDGET // registers // 16 * 16))
        )
        block = registers * width
        address = self.address(np.array(lines, dtype=np.int64).ravel())
        self._passing = max(self._passing, block * (not kept))
        room = self._reserve(block * -(-lanes // width)) if kept else -block
        return [LANES, address, ahead, len(lines) - ahead, lanes, width, room, block * kept]

    def _product(self, value: Value) -> list[int]:
        """The matrix is stored with long rows, and without its zeros if they are most of it."""
        rows, columns = value.constant.shape
        matrix = value.constant.T if rows > columns else value.constant
        entries = matrix.nnz if sparse.issparse(matrix) else int(np.count_nonzero(matrix))
        if (
            is_sparse := SPARSE_ENTRY * (entries + ROW_OVERHEAD * min(rows, columns))
            < rows * columns
        ):
            matrix = sparse.csr_array(matrix, dtype=float)
            parts = (matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), matrix.data)
            stored = np.array(list(map(self.address, parts)), dtype=np.int64)
        else:
            matrix = matrix.toarray() if sparse.issparse(matrix) else matrix
            stored = np.asarray(matrix, dtype=float)
        self.cost += (SPARSE_ENTRY * entries if is_sparse else rows * columns) // 4
        ends = self._ends(value)
        return [PRODUCT, self.address(stored), *matrix.shape, *ends, rows > columns, is_sparse]

    def _members(self, results: list[Value]) -> list[Value]:
        """What one stage computes, in order."""
        stage = (self.heights[results[0]], results[0].size)
        members, pending = set(results), list(results)
        while pending:
            value = pending.pop()
            for x in () if value.op == "take" else value.operands:
                if not isinstance(x, Value) or x in members or x.op in (*WHOLE, "take", "data"):
                    continue
                if (self.heights[x], x.size) == stage:
                    members.add(x)
                    pending.append(x)
        return sorted(members, key=self.order.__getitem__)

    def _ends(self, value: Any) -> tuple[int, int]:
        return self.places[value.operands[0]], self.places[value]
