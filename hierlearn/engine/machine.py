"""The one compiled routine: it runs any program, and has the signature that nutpie calls.

A plan is a header followed by stages, all 64-bit integers.

Header: stages, inputs, outputs, place of the outputs, workspace size, scratch size, and how much
of that all stages share. It lies before place 0 of the scratch.
LANES stage: code address, instructions for the value, further ones for the gradient, lanes,
block width, scratch place, and the scratch that each block keeps for the backward pass.
PRODUCT stage: matrix address, rows, columns, source place, target place, transposed, and
whether it is sparse.
INTEGRAL stage: order, integrated size, source place, target place, scratch place.
CALL stage: the addresses of this routine and of another plan, source place, target place, and
scratch place, for its gradient and then its results.
"""

import ctypes
import hashlib
import math
import pickle
import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache

from hierlearn.engine import ascent, dense, instructions
from hierlearn.engine.memory import add_scaled, call, copy, dot, fill, floats, integers
from hierlearn.engine.packs import PACK
from hierlearn.engine.special import routine

LANES, PRODUCT, INTEGRAL, CALL = range(4)
RECORD_LENGTH = 8
NOT_FINITE = 4  # nutpie treats a positive status as a divergence, a negative one as fatal
_Native = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 6)


@routine
def _run_lanes(stage: Any, first: int, length: int, work: int, scratch: int) -> None:
    code, lanes, width = stage[1] + 8 * first * instructions.LENGTH, stage[4], stage[5]
    bank = scratch + 8 * stage[6]
    for start in range(0, lanes, width):
        instructions.execute(code, length, work, bank, width, start, min(width, lanes - start))
        bank += 8 * stage[7]


@routine
def _sweep(plan: int, work: int, gradient: int, scratch: int, differentiate: bool) -> None:
    stages = integers(plan, 0)[0]
    for step in range(2 * stages if differentiate else stages):
        ahead = step < stages
        stage = integers(plan, RECORD_LENGTH * (step + 1 if ahead else 2 * stages - step))
        if stage[0] == LANES:
            # A stage that feeds only the result goes both ways block by block, while in cache.
            fused = stage[3] * (differentiate and stage[7] == 0)
            first, length = (0, stage[2] + fused) if ahead else (stage[2], stage[3] - fused)
            if length:
                _run_lanes(stage, first, length, work, scratch)
        elif stage[0] == PRODUCT:
            source = work + 8 * stage[4] if ahead else gradient + 8 * stage[5]
            target = work + 8 * stage[5] if ahead else gradient + 8 * stage[4]
            flip = stage[6] if ahead else 1 - stage[6]
            if stage[7]:
                dense.multiply_sparse(stage[1], stage[2], source, target, flip)
            else:
                dense.multiply(stage[1], stage[2], stage[3], source, target, flip)
        elif stage[0] == CALL:
            inputs, slopes = integers(stage[2], 0)[1], scratch + 8 * stage[5]
            if ahead:
                source, results = work + 8 * stage[3], slopes + 8 * inputs
                call(stage[1], inputs, source, slopes * differentiate, results, stage[2])
                floats(work, stage[4])[0] = floats(results, 0)[0]
            else:
                weight = floats(gradient, stage[4])[0]
                add_scaled(floats(gradient, stage[3]), floats(slopes, 0), weight, inputs)
        elif ahead:
            source, target = work + 8 * stage[3], work + 8 * stage[4]
            dense.integrate(source, target, scratch + 8 * stage[5], stage[1], stage[2])
        else:
            dense.integrate_backward(
                gradient + 8 * stage[3],
                floats(gradient, stage[4])[0],
                scratch + 8 * stage[5],
                stage[1],
                stage[2],
            )


def _entry_points(source_digest: str) -> tuple[Callable[..., int], ...]:
    def evaluate(length: int, points: int, gradients: int, results: int, plan: int) -> int:
        """Run the plan on each point in `length` numbers; `gradients` may be null."""
        # Numba's cache watches this file alone, but also keys on a closure's contents.
        _ = source_digest
        header = integers(plan, 0)
        inputs, outputs, place, size = header[1], header[2], header[3], header[4]
        memory = np.empty(2 * size + header[5] + 2 * PACK)
        work = (np.int64(memory.ctypes.data) + 63) & -64
        gradient, scratch = work + 8 * size, work + 16 * size + 8 * header[6]
        differentiate = gradients != 0
        check = 0.0
        for point in range(length // inputs):
            fill(floats(work, 0), 0.0, 2 * size if differentiate else size)
            copy(floats(work, 0), floats(points, point * inputs), inputs)
            floats(gradient, place)[0] = 1.0
            _sweep(plan, work, gradient, scratch, differentiate)
            copy(floats(results, point * outputs), floats(work, place), outputs)
            if differentiate:
                slopes = floats(gradient, 0)
                copy(floats(gradients, point * inputs), slopes, inputs)
                check += floats(work, place)[0] + dot(slopes, slopes, inputs)
        # Numba frees an array after its last mention, so this one must come last.
        memory[0] = check
        return 0 if math.isfinite(memory[0]) else NOT_FINITE

    def identity(length: int, expanded: int, point: int, result: int, plan: int) -> int:
        copy(floats(result, 0), floats(point, 0), length)
        return 0

    def climb(task: int, size: int, _: int, __: int, ___: int) -> int:
        _ = len(source_digest)
        ascent.climb(task, size)
        return 0

    return evaluate, identity, climb


class Machine(NamedTuple):
    """Native functions in the form of nutpie's density and expansion callbacks, and `climb`."""

    evaluate: Any
    identity: Any
    climb: Any


class _CompileNotice(event.Listener):
    """Speaks once if anything has to be compiled, that is, if the disk cache is cold."""

    spoken = False

    def on_start(self, event: Any) -> None:
        if (
            sys.stderr
            and not self.spoken
            and event.data["dispatcher"].__module__.startswith("hierlearn")
        ):
            self.spoken = True
            print("hierlearn: compiling its numerical core, once only...", file=sys.stderr)

    def on_end(self, event: Any) -> None:
        pass


def _compile(function: Callable[..., int]) -> Any:
    signature = numba.int64(*[numba.int64] * 5)
    try:
        return numba.cfunc(signature, cache=True, error_model="numpy")(function)
    except RuntimeError, OSError:  # no cache folder can be written
        return numba.cfunc(signature, error_model="numpy")(function)
    except EOFError, pickle.UnpicklingError:  # a cache that was cut off
        FunctionCache(function).flush()
        return numba.cfunc(signature, cache=True, error_model="numpy")(function)


@cache
def _load() -> Machine:
    digest = hashlib.sha256()
    for name in ("packs", "special", "normal", "memory", "dense", "instructions", "ascent"):
        digest.update(Path(__file__).with_name(f"{name}.py").read_bytes())
    with event.install_listener("numba:compile", _CompileNotice()):
        return Machine(*map(_compile, _entry_points(digest.hexdigest())))


_loading = threading.Lock()


def machine() -> Machine:
    """The compiled routines, from Numba's disk cache when it has them."""
    with _loading:
        return _load()


def from_python(routine: Any) -> Callable[..., int]:
    """One of the machine's, as a function that releases the GIL."""
    return _Native(routine.address)
