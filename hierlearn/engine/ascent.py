"""Limited-memory BFGS on a program's mean over some offsets, without Python between its steps.

SciPy's costs several times a small model's gradient, and holds the GIL. A search for modes makes a
hundred climbs.
"""

import math
from typing import Any

from hierlearn.engine.memory import add_scaled, call, dot, fill, floats, integers
from hierlearn.engine.packs import do_not_unroll, padded
from hierlearn.engine.special import from_bits, routine

REMEMBERED = 10  # steps
MOST_TRIALS = 20  # along one line
ENOUGH_RISE, ENOUGH_FLATTENING = 1e-4, 0.9  # Wolfe's conditions
# The fields of a task, and the rows of its memory. Slopes and steps are in units of the scales.
EVALUATE, PLAN, MEMORY, OFFSETS, COUNT, BUFFER, ITERATIONS, TOLERANCE = range(8)
POINT, SCALES, SLOPE, NEW_SLOPE, DIRECTION, STEPS = range(6)
CHANGES = STEPS + REMEMBERED
ROWS = CHANGES + REMEMBERED


@routine
def _height(task: Any, size: int, distance: float) -> float:
    """So far along the direction, or NaN. The slope there becomes the new one."""
    do_not_unroll()
    memory, stride, count = task[MEMORY], padded(size), task[COUNT]
    point, scales = floats(memory, POINT * stride), floats(memory, SCALES * stride)
    direction, slope = floats(memory, DIRECTION * stride), floats(memory, NEW_SLOPE * stride)
    trial, height = task[BUFFER], 0.0
    gradient, results = trial + 8 * size, trial + 16 * size
    fill(slope, 0.0, size)
    for k in range(count):
        offset = floats(task[OFFSETS], k * size)
        for i in range(size):
            floats(trial, 0)[i] = point[i] + distance * scales[i] * direction[i] + offset[i]
        if call(task[EVALUATE], size, trial, gradient, results, task[PLAN]):
            return math.nan
        height += floats(results, 0)[0] / count
        add_scaled(slope, floats(gradient, 0), 1 / count, size)
    for i in range(size):
        slope[i] *= scales[i]
    return height


@routine
def _aim(memory: int, size: int, made: int, notes: Any) -> None:
    """The direction, from the slope and the last of so many steps."""
    do_not_unroll()
    stride = padded(size)
    direction, slope = floats(memory, DIRECTION * stride), floats(memory, SLOPE * stride)
    oldest, length = max(made - REMEMBERED, 0), 1 / math.sqrt(dot(slope, slope, size))
    fill(direction, 0.0, size)
    add_scaled(direction, slope, 1.0, size)
    for number in range(made - 1, oldest - 1, -1):
        k = number % REMEMBERED
        step, change = floats(memory, (STEPS + k) * stride), floats(memory, (CHANGES + k) * stride)
        notes[REMEMBERED + k] = dot(step, direction, size) / notes[k]
        add_scaled(direction, change, -notes[REMEMBERED + k], size)
        if number == made - 1:
            length = notes[k] / dot(change, change, size)
    for i in range(size):
        direction[i] *= length
    for number in range(oldest, made):
        k = number % REMEMBERED
        step, change = floats(memory, (STEPS + k) * stride), floats(memory, (CHANGES + k) * stride)
        share = notes[REMEMBERED + k] - dot(change, direction, size) / notes[k]
        add_scaled(direction, step, share, size)


@routine
def _search_line(task: Any, size: int, height: float) -> tuple[float, float]:
    """A distance that leads higher, or else 0, and the height there."""
    do_not_unroll()
    memory, stride = task[MEMORY], padded(size)
    direction = floats(memory, DIRECTION * stride)
    rise = dot(floats(memory, SLOPE * stride), direction, size)
    short, long, distance = 0.0, math.inf, 1.0
    for _ in range(MOST_TRIALS):
        gain = _height(task, size, distance) - height
        if not gain > ENOUGH_RISE * distance * rise:
            long = distance
        elif dot(floats(memory, NEW_SLOPE * stride), direction, size) > ENOUGH_FLATTENING * rise:
            short = distance
        else:
            return distance, height + gain
        if short:
            distance = min(4 * distance, (short + long) / 2)
        else:  # to the top of a parabola
            share = 0.5 / (1 - gain / (distance * rise))
            distance *= min(share, 0.5) if share > 0.1 else 0.1
    return short, _height(task, size, short)


@routine
def climb(address: int, size: int) -> None:
    """Move the point of the task at this address, until no slope exceeds the tolerance."""
    do_not_unroll()
    task = integers(address, 0)
    memory, stride, made = task[MEMORY], padded(size), 0
    point, scales = floats(memory, POINT * stride), floats(memory, SCALES * stride)
    slope, new_slope = floats(memory, SLOPE * stride), floats(memory, NEW_SLOPE * stride)
    direction, notes = floats(memory, DIRECTION * stride), floats(memory, ROWS * stride)
    height = _height(task, size, 0.0)
    for _ in range(task[ITERATIONS] * math.isfinite(height)):
        steepest = 0.0
        for i in range(size):
            slope[i], steepest = new_slope[i], max(steepest, abs(new_slope[i]))
        if steepest <= from_bits(task[TOLERANCE]):
            return
        _aim(memory, size, made, notes)
        distance, height = _search_line(task, size, height)
        if not (distance or made):
            return
        k, bend = made % REMEMBERED, 0.0
        step, change = floats(memory, (STEPS + k) * stride), floats(memory, (CHANGES + k) * stride)
        for i in range(size if distance else 0):
            step[i], change[i] = distance * direction[i], slope[i] - new_slope[i]
            point[i] += scales[i] * step[i]
            bend += step[i] * change[i]
        notes[k], made = bend, made + 1 if bend > 0 else 0
