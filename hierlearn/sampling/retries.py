"""Whether a run calls for another, and for what kind.

Work is counted in operations of the machine, so that a seed gives the same draws on any computer.
"""

from dataclasses import replace

import numpy as np

from hierlearn.arrays import Array
from hierlearn.engine.program import Program
from hierlearn.sampling.diagnostics import LOWEST_ESS, Diagnostics
from hierlearn.sampling.nuts import DEEPEST_TREE, Run

MOST_RETRIES = 4
# A run that would need longer trajectories is better spent on learning other coordinates.
FIRST_DEPTH = 5
QUICK_WORK, PATIENT_WORK = 2e10, 1.5e11
LONGEST_RETRY = 40  # times the first run, where that is more than PATIENT_WORK
STEP_OVERHEAD = 3000
LONG_RUN_TARGET = 0.85
GOOD_EFFICIENCY = 0.25  # effective draws for each draw
ENOUGH_DRAWS_TO_MIX = 2000


def work(density: Program, steps: Array) -> float:
    """Of the kept draws of a run, given their numbers of steps."""
    return float(steps.sum()) * (density.cost + STEP_OVERHEAD)


def budget(first_work: float) -> float:
    """The most work that one retry may take."""
    return max(PATIENT_WORK, LONGEST_RETRY * first_work)


def next_run(
    run: Run, diagnostics: Diagnostics, step: float, spent: float, most: float
) -> Run | None:
    """A more careful run, if the last one calls for it and it takes at `most` so much work."""
    count = run.chains * run.draws
    ess = diagnostics.min_ess if diagnostics.has_mixed else diagnostics.least_ess
    efficiency = max(np.nan_to_num(ess) / count, 1e-3)
    could_gain = diagnostics.converged and efficiency < GOOD_EFFICIENCY
    is_slow = count >= ENOUGH_DRAWS_TO_MIX and (could_gain or not diagnostics.has_mixed)
    if diagnostics.divergences:
        # Warm-up seldom meets what made the run diverge, so a higher target alone may not do.
        target = 1 - (1 - run.target_accept) / 4
        run, spent = replace(run, target_accept=target, largest_step=step / 2), 2 * spent
    elif not is_slow:
        return None
    factor = round(np.clip(2 * GOOD_EFFICIENCY / efficiency, 2, 8)) if is_slow else 1
    if is_slow and factor * spent > QUICK_WORK:  # aim for enough, and not for plenty
        factor = min(factor, max(2, round(2 * LOWEST_ESS / (efficiency * count))))
    if run.thin == 1:  # first see what the better coordinates achieve
        factor = min(factor, 2 if diagnostics.divergences else 4)
    affordable = int((QUICK_WORK if diagnostics.converged else most) / spent)
    if affordable < (1 if diagnostics.divergences else 2):
        return None
    # More draws give more chances to diverge, so a longer run is also a little more careful.
    target = max(run.target_accept, LONG_RUN_TARGET)
    thin = run.thin * min(factor, affordable)
    return replace(run, target_accept=target, thin=thin, depth=DEEPEST_TREE)
