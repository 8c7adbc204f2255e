"""All the checks of one fit. They run when a result first needs them, and only once."""

from hierlearn.checks.amendments import Amendment, remedy
from hierlearn.checks.findings import Finding
from hierlearn.checks.group_terms import group_terms, overdispersion
from hierlearn.checks.inspection import Inspection
from hierlearn.checks.level_means import level_means
from hierlearn.checks.levels import levels_of
from hierlearn.checks.replicates import predictive_findings
from hierlearn.checks.spreads import group_sds, noise, own_noise
from hierlearn.parallel import on_one_blas_thread
from hierlearn.sampling.posterior import Posterior

LEAST_DRAWS = 100  # with fewer, Monte Carlo error would pass for a finding
SCORE_TESTS = (group_terms, overdispersion, noise, group_sds, level_means)


def can_be_checked(posterior: Posterior) -> bool:
    return posterior.draws.count >= LEAST_DRAWS


def omissions(posterior: Posterior) -> list[Finding]:
    """The checks that a further term or another option can mend."""
    return posterior.remembered("omissions", lambda: _omissions(posterior))[0]


def noise_of_levels(posterior: Posterior) -> dict[str, Amendment]:
    """For each grouping whose levels differ in their noise, a spread for each of them."""
    return posterior.remembered("omissions", lambda: _omissions(posterior))[1]


def misfits(posterior: Posterior) -> list[Finding]:
    """The checks of the distribution, which no term mends."""
    return posterior.remembered("misfits", lambda: _misfits(posterior))


@on_one_blas_thread
def _omissions(posterior: Posterior) -> tuple[list[Finding], dict[str, Amendment]]:
    """Both at once, since the scores that they share are too large to keep."""
    if not can_be_checked(posterior):
        return [], {}
    fit, training = Inspection(posterior), posterior.model.training
    suspicions = [suspicion for test in SCORE_TESTS for suspicion in test(fit)]
    findings = [
        each.judged(fit.estimates, len(suspicions), remedy(training, [each.amendment]))
        for each in suspicions
    ]
    own = {level.grouping.name: own_noise(fit, level) for level in levels_of(fit, fit.first)}
    return findings, {name: amendment for name, amendment in own.items() if amendment}


@on_one_blas_thread
def _misfits(posterior: Posterior) -> list[Finding]:
    return list(predictive_findings(Inspection(posterior))) if can_be_checked(posterior) else []
