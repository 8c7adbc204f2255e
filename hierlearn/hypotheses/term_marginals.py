"""The marginal likelihoods that some term tests need, with a job for each distinct model."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from hierlearn.errors import ComparisonError
from hierlearn.evidence.chains import Chains
from hierlearn.evidence.paired import log_bayes_factor, may_be_paired
from hierlearn.evidence.results import MarginalLikelihood
from hierlearn.evidence.variants import Evidence, evidence_beside
from hierlearn.hypotheses.one_sided import one_sided
from hierlearn.hypotheses.term_models import Side, TermTest
from hierlearn.parallel import run_jobs
from hierlearn.sampling.bridge import Estimate
from hierlearn.sampling.posterior import Posterior

type Question = tuple[TermTest, Side, Side]  # with its full model and its null


class _Job(NamedTuple):
    """A model, the tests that confine it to one side, and the nulls that may be paired with it."""

    side: Side
    number: int
    confining: list[TermTest]
    nulls: list[Side]


class _Found(NamedTuple):
    """By label, `marginals` with each test's effect of one sign, and under None the model's own."""

    marginals: dict[str | None, MarginalLikelihood]
    log_bayes_factors: list[
        Estimate
    ]  # against the first of the job's nulls, as many as were paired


def marginals_of(
    posterior: Posterior, priors: Any, questions: Sequence[Question], sign: int, n_jobs: int | None
) -> list[tuple[MarginalLikelihood, MarginalLikelihood]]:
    """Of each test's two models, up to a factor that they share. `sign` is 0 if two-sided."""
    sides = dict.fromkeys(side for _, *pair in questions for side in pair)
    jobs = {side: _Job(side, number, [], []) for number, side in enumerate(sides)}
    pairs = not sign and may_be_paired(posterior)
    for test, full, null in questions:
        jobs[full].confining.extend([test] if sign else [])
        jobs[full].nulls.extend([null] if pairs else [])

    def run(chosen: list[Side]) -> dict[Side, _Found]:
        calls = [(posterior, priors, jobs[side], sign) for side in chosen]
        verbose = posterior.settings.verbose
        results = run_jobs(_work, calls, "Testing terms", verbose, n_jobs) if calls else []
        return dict(zip(chosen, results, strict=True))

    found = run([side for side in sides if jobs[side].nulls])
    paired = {
        null: (MarginalLikelihood(*estimate), MarginalLikelihood(0.0, 0.0))
        for full, each in found.items()
        for null, estimate in zip(jobs[full].nulls, each.log_bayes_factors, strict=False)
    }
    found |= run([side for side in sides if side not in found and side not in paired])
    return [
        paired.get(null)
        or (found[full].marginals[test.label if sign else None], found[null].marginals[None])
        for test, full, null in questions
    ]


def _work(posterior: Posterior, priors: Any, job: _Job, sign: int) -> _Found:
    purpose = f"term test {job.number}"
    paired: list[Estimate] = []

    def pair_nulls(chains: Chains, se: float) -> bool:
        with suppress(ComparisonError):  # that null's own job reports it
            for null in job.nulls:
                if not (estimate := log_bayes_factor(chains, se, null.build(priors))):
                    break
                paired.append(estimate)
        return len(paired) == len(job.nulls) > 0

    def fitted(variant: Side) -> Evidence:
        return evidence_beside(posterior, variant.build(priors), purpose, pair_nulls)

    def confined(test: TermTest) -> MarginalLikelihood:
        direction = sign * test.sign
        alternative = replace(test.hypothesis, is_null=False)
        return one_sided(
            whole,
            lambda draws: direction * test.effect(draws),
            lambda sd: fitted(
                replace(job.side, hypothesis=replace(alternative, step=direction * sd))
            ),
            posterior.generator("one-sided"),
        )

    try:
        whole = fitted(job.side)
        return _Found(
            {None: whole.marginal} | {x.label: confined(x) for x in job.confining}, paired
        )
    except ComparisonError as error:
        failed = MarginalLikelihood(math.nan, math.nan, problem=str(error))
        return _Found(dict.fromkeys([None, *(x.label for x in job.confining)], failed), paired)
