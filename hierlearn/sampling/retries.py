"""Whether a run calls for another, and for what kind.

Work is counted in operations of the machine, so that a seed gives the same draws on any computer.
"""

from dataclasses import replace

import numpy as np

from hierlearn.engine.program import Program
from hierlearn.engine.values import Array
from hierlearn.sampling.diagnostics import Diagnostics
from hierlearn.sampling.nuts import DEEPEST_TREE, Run

MOST_RETRIES = 3
# A run that would need longer trajectories is better spent on learning other coordinates.
FIRST_DEPTH = 5
QUICK_WORK, PATIENT_WORK = 2e10, 1.5e11
LONGEST_RETRY = 40  # times the first run, where that is more than PATIENT_WORK
STEP_OVERHEAD = 3000
GOOD_EFFICIENCY = 0.25  # effective draws for each draw
ENOUGH_DRAWS_TO_MIX = 2000


def work(density: Program, steps: Array) -> float:
    """Of the kept draws of a run, given their numbers of steps."""
    return float(steps.sum()) * (density.cost + STEP_OVERHEAD)


def budget(first_work: float) -> float:
    """The most work that one retry may take."""
    return max(PATIENT_WORK, LONGEST_RETRY * first_work)


def next_run(run: Run, diagnostics: Diagnostics, spent: float, most: float) -> Run | None:
    """A more careful run, if the last one calls for it and it takes at `most` so much work."""
    count = run.chains * run.draws
    efficiency = max(np.nan_to_num(diagnostics.min_ess) / count, 1e-3)
    is_slow = count >= ENOUGH_DRAWS_TO_MIX and (
        efficiency < GOOD_EFFICIENCY or not diagnostics.has_mixed
    )
    if not (is_slow or diagnostics.divergences):
        return None
    # After a divergence, three quarters of the rejections go, which doubles the steps.
    target = 1 - (1 - run.target_accept) * (0.25 if diagnostics.divergences else 0.85)
    spent *= 2 if diagnostics.divergences else 1.2
    factor = round(np.clip(2 * GOOD_EFFICIENCY / efficiency, 2, 8)) if is_slow else 1
    if run.thin == 1:  # first see what the better coordinates achieve
        factor = min(factor, 4)
    affordable = int((QUICK_WORK if diagnostics.converged else most) / spent)
    if affordable < min(factor, 2):
        return None
    thin = run.thin * min(factor, affordable)
    return replace(run, target_accept=target, thin=thin, depth=DEEPEST_TREE)
