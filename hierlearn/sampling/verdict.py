"""What to do after a run: keep it, make it longer, or start again more carefully."""

from dataclasses import dataclass, replace

import numpy as np

from hierlearn import limits
from hierlearn.sampling import nuts
from hierlearn.sampling.nuts import CAREFUL_TARGET, SHALLOW_TREE, Run
from hierlearn.sampling.pilots import SHORTEST_PILOT
from hierlearn.sampling.posterior import Posterior

ENOUGH_DRAWS_TO_MIX = 2000  # with fewer, the user has asked for speed
NEAR_R_HAT, GROSS_R_HAT = 1.03, 1.1
MARGINAL_ESS, WANTED_ESS, AMPLE_ESS = 500, 600, 2000
MOST_CONTINUED = 4  # times the first run's length, before a restart is the better buy
MOST_RUNS, MOST_THINNING = 4, 32
MANY_TIMES = 8
SHORTER_STEPS = 3  # times, in each run that follows a divergence


def is_long(run: Run) -> bool:
    return run.chains * run.draws >= ENOUGH_DRAWS_TO_MIX


@dataclass(frozen=True)
class Verdict:
    """On the `run` that gave this `posterior`, and took so much `work`."""

    run: Run
    posterior: Posterior
    work: float

    @property
    def should_lengthen(self) -> bool:
        """Chains that were slow to mix go on until they have mixed with a margin."""
        found = self.posterior.diagnostics
        if not (self._may_adapt and is_long(self.run)) or found.divergences:
            return False
        margin = AMPLE_ESS if self._is_quick else WANTED_ESS
        is_enough = found.has_mixed and (self.run.thin == 1 or found.least_ess >= margin)
        return not is_enough and self._has_room_to_double(self.run)

    def restart(self, budget: float) -> Run | None:
        """A run in new coordinates, if this one diverged, or was the first and mixed poorly."""
        runs = len(self.posterior.diagnostics.attempts)
        mixed_poorly = self._is_split or (self._is_slow and not self._nearly_mixed)
        if not (self._diverged or (runs == 1 and mixed_poorly)) or runs >= MOST_RUNS:
            return None
        run, work = self._more_careful()
        if work > budget and runs > 1:
            return None
        if self._is_slow and 2 * work <= budget and self._has_room_to_double(run):
            run = replace(run, thin=2)
        # However the new coordinates turn out, trajectories this long keep to the budget.
        step_cost = self.work / self.posterior.statistics["n_steps"].sum()
        steps = max(budget, work) / (step_cost * run.chains * run.draws * run.thin)
        return replace(run, depth=int(np.clip(np.log2(steps), SHALLOW_TREE, nuts.DEEPEST_TREE)))

    def _more_careful(self) -> tuple[Run, float]:
        """An unthinned run with a higher target and perhaps shorter steps, and its likely work."""
        run, work = replace(self.run, thin=1), self.work / self.run.thin
        if not self._may_adapt:
            return run, work
        # Warm-up seldom meets what makes a run diverge, so a higher target alone may not do. A
        # longer run of a hard posterior goes further into its tails, so it too takes shorter steps.
        needs_much_shorter = self._diverged or self._can_afford_short_steps
        if needs_much_shorter or run.target_accept >= CAREFUL_TARGET:
            times = SHORTER_STEPS if needs_much_shorter else 2
            step = float(np.median(self.posterior.statistics["step_size"]))
            run, work = replace(run, largest_step=step / times), work * times
        rejections = (1 - run.target_accept) / (4 if self._diverged else 2)
        return replace(run, target_accept=1 - rejections), work

    @property
    def _may_adapt(self) -> bool:
        """A target that the user has set is kept."""
        return self.posterior.settings.target_accept is None

    @property
    def _diverged(self) -> bool:
        return self._may_adapt and self.posterior.diagnostics.divergences > 0

    @property
    def _is_split(self) -> bool:
        """Whether the chains disagree so much that they may lie in separate modes."""
        r_hat = self.posterior.diagnostics.max_r_hat
        return self.run.draws >= SHORTEST_PILOT and not r_hat <= GROSS_R_HAT

    @property
    def _is_slow(self) -> bool:
        """A run that only just passes has often missed a long tail, so a quick one counts too."""
        found = self.posterior.diagnostics
        is_marginal = found.min_ess < MARGINAL_ESS and self._is_quick
        return self._may_adapt and is_long(self.run) and (is_marginal or not found.has_mixed)

    @property
    def _nearly_mixed(self) -> bool:
        """Whether going on with this costly run is worth more than better coordinates would be."""
        is_near = self.posterior.diagnostics.max_r_hat <= NEAR_R_HAT
        can_reach = self._ess / self.run.thin * MOST_CONTINUED >= WANTED_ESS
        has_room = self.run.thin < MOST_CONTINUED
        return is_near and can_reach and has_room and not self._can_afford_short_steps

    @property
    def _ess(self) -> float:
        return float(np.nan_to_num(self.posterior.diagnostics.least_ess, nan=1.0))

    @property
    def _is_quick(self) -> bool:
        """Whether it could be made many times as long within seconds."""
        return MANY_TIMES * self.work < nuts.QUICK_WORK

    @property
    def _can_afford_short_steps(self) -> bool:
        """Whether it would reach an ample ESS within seconds, even with much shorter steps."""
        return SHORTER_STEPS * self.work * AMPLE_ESS / self._ess < nuts.QUICK_WORK

    def _has_room_to_double(self, run: Run) -> bool:
        count = self.posterior.model.parameter_count
        stored = 2 * count * replace(run, thin=1).iterations * run.thin
        return 2 * run.thin <= MOST_THINNING and stored <= limits.STORED_NUMBERS
