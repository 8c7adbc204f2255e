"""The completed model, from which questions about the population are answered."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse
from typing import Self

from hierlearn.alerts import warn
from hierlearn.checks.amendments import AddedColumn, Amendment, amended, remedy
from hierlearn.checks.catalogue import misfits, noise_of_levels, omissions
from hierlearn.checks.findings import COMPLETED_PAST, FAILED_PAST, Finding, ModelWarning
from hierlearn.checks.missing_slopes import MOST_SLOPES
from hierlearn.design.formula import columns_of, term_label
from hierlearn.errors import HierlearnError
from hierlearn.model.model import Model
from hierlearn.model.training import Training
from hierlearn.resolution.resolve import default_model
from hierlearn.resolution.user_priors import UserPriors
from hierlearn.sampling.posterior import Posterior
from hierlearn.sampling.schedule import sample_posterior
from hierlearn.wrappers import Estimator, posterior_of, unwrapped

MOST_TOLD = 3  # findings in one message


@dataclass(frozen=True)
class Completion:
    """A fit as written, and the `amendments` that complete it for one question.

    `failures` are the failed checks of omissions that bear on the question, mended or not.
    """

    estimator: Estimator
    amendments: tuple[Amendment, ...]
    failures: tuple[Finding, ...]
    is_as_written: bool
    of_means: bool

    @classmethod
    def of(
        cls,
        estimator: Estimator,
        varied: Collection[str] = (),
        given: Collection[str] = (),
        *,
        of_means: bool = False,
        individuals: str | None = None,
        as_written: bool = False,
    ) -> Self:
        """For the effect of the `varied` columns, or else a mean, at values of the `given` ones.

        The answer may be made `of_means` of the response, or be about the `individuals` of a
        grouping. Only what distorts it is added, because a needless term costs both time and power.
        """
        estimator = unwrapped(estimator)
        posterior, as_written = posterior_of(estimator), as_written or estimator.as_written
        factors = {
            finding: finding.factor_for(varied, given, of_means)
            for finding in omissions(posterior)
            if finding.amendment and _suits(finding.amendment, varied, individuals)
        }
        worst = sorted(factors, key=factors.__getitem__, reverse=True)
        wanted = [noise_of_levels(posterior).get(individuals)] if individuals else []
        wanted += [finding.amendment for finding in worst if factors[finding] > COMPLETED_PAST]
        allowed = [x for x in wanted if x and not as_written and _is_allowed(x, estimator)]
        # In one order for all questions, so that those which need the same terms share a fit.
        amendments = sorted(allowed[:MOST_SLOPES], key=lambda x: x.text(posterior.model.training))
        failures = tuple(x for x in worst if not x.passed and factors[x] > FAILED_PAST)
        completion = cls(estimator, tuple(amendments), failures, as_written, of_means)
        try:
            completion.model  # noqa: B018
        except HierlearnError:  # it passes a limit, or a prior of the user's does not suit it
            return replace(completion, amendments=())
        return completion

    @property
    def written(self) -> Posterior:
        return self.estimator.posterior_

    @property
    def added(self) -> list[str]:
        return [amendment.text(self.written.model.training) for amendment in self.amendments]

    @property
    def columns(self) -> list[AddedColumn]:
        return [column for amendment in self.amendments for column in amendment.columns]

    @property
    def remarks(self) -> list[str]:
        """How the added means change what an effect is."""
        pairs = dict.fromkeys((x.averaged.label, x.group) for x in self.columns if x.averaged)
        return [
            f"The effect of {label} is the one within the levels of {group}, since that between "
            f"them differs. The model has each level's mean of {label} for that."
            for label, group in pairs
        ]

    def superseded(self, is_needless: Callable[[Amendment], bool]) -> Self:
        """Without the omissions that the caller mends in a way of its own."""
        return replace(
            self,
            amendments=tuple(filterfalse(is_needless, self.amendments)),
            failures=tuple(
                x for x in self.failures if x.amendment and not is_needless(x.amendment)
            ),
        )

    @property
    def model(self) -> Model:
        """The completed model, which needs no fit."""
        if not self.amendments:
            return self.written.model
        return self.written.remembered(("model", self._key), self._build)

    @property
    def _key(self) -> tuple[object, ...]:
        """A slope reads alike whether or not it is correlated with the intercept."""
        return (*self.added, *(amendment.group for amendment in self.amendments))

    def _build(self) -> Model:
        options = self.estimator.fit_params_
        user_priors = UserPriors(options["priors"], options["prior_scale"], strict=False)
        return default_model(amended(self.written.model.training, self.amendments), user_priors)

    @property
    def posterior(self) -> Posterior:
        """Its fit, which is made once for all questions."""
        if not self.amendments:
            return self.written
        return self.written.remembered(
            ("fit", self._key), lambda: sample_posterior(self.model, self.written.settings)
        )

    def failed(self) -> list[Finding]:
        """The failed checks that bear on the answer."""

        def unfit(posterior: Posterior) -> list[Finding]:
            failed = (finding for finding in misfits(posterior) if not finding.passed)
            return [finding for finding in failed if finding.everything or self.of_means]

        left = [finding for finding in self.failures if finding.amendment not in self.amendments]
        # The amendments may have mended a misfit too.
        return left + (unfit(self.written) and unfit(self.posterior))

    def discrediting(self, failed: Sequence[Finding]) -> list[Finding]:
        """Those that make it unreliable. An answer as written is what the user asked for."""
        return [each for each in failed if not (self.is_as_written and each.amendment)]

    def problems(self) -> list[Finding]:
        """Warn of the failed checks, and return those that make the answer unreliable."""
        warn_of(failed := self.failed(), self.written.model.training)
        return self.discrediting(failed)


def columns_behind(model: Model, names: Collection[str]) -> tuple[set[str], set[str]]:
    """The columns of some fixed coefficients or terms, and all that those interact with."""
    varied, given = set[str](), set[str]()
    for each in model.reported:
        spans, coefficients = each.host.design.fixed.spans, each.coefficient_names
        for term, span in spans.items():
            labels = [each.parameter.full_name(term_label(term)), *(coefficients[n] for n in span)]
            if {*labels} & {*names}:
                varied.update(own := {*columns_of(term)})
                given.update(*(x for x in map(columns_of, spans) if own <= {*x}))
    return varied, given


def _suits(amendment: Amendment, varied: Collection[str], individuals: str | None) -> bool:
    """Some amendments would change what a question means."""
    if averaged := [column.averaged for column in amendment.columns if column.averaged]:
        return individuals is None and bool({*columns_of(averaged)} & {*varied})
    is_split_sd = amendment.group is not None and not amendment.group.correlated
    return not (is_split_sd and individuals is not None)


def _is_allowed(amendment: Amendment, estimator: Estimator) -> bool:
    """Not if it would set aside a prior that the user chose, or if the rows cannot take it."""
    model, priors = estimator.posterior_.model, estimator.fit_params_["priors"]
    given = UserPriors(priors, 1.0, strict=False)
    if amendment.changes_family:
        family, training = model.family.overdispersed(), model.training
        assert family is not None
        return not given.has(*family.scalars(training.table, training.formula))
    if amendment.parameter not in model.training.formulas:
        return not (given.is_jzs or given.has(amendment.parameter))
    if amendment.group is not None and not amendment.group.correlated:
        own = {*columns_of(amendment.group.factors)}
        sds = (x.sd_names for x in model.effects if {*columns_of(x.design.grouping.factors)} == own)
        return not (given.is_jzs or given.has(*(name for names in sds for name in names)))
    # The copies of a counted row would have to share one effect.
    is_of_rows = any(column.grouping is None for column in amendment.columns)
    return not (is_of_rows and (model.weights > 1).any() and not model.training.has_fractions)


def advice(failed: Sequence[Finding], training: Training) -> str:
    """What the checks found, and one model that mends all that can be mended."""
    amendments = [each.amendment for each in failed if each.amendment]
    remedies = [remedy(training, amendments)] if amendments else []
    remedies += [each.remedy for each in failed if not each.amendment]
    texts = [each.text for each in failed[:MOST_TOLD]]
    if more := len(failed) - len(texts):
        texts.append(f"hierlearn.check lists {more} more.")
    return " ".join([*texts, *dict.fromkeys(remedies)])


def warn_of(failed: Sequence[Finding], training: Training) -> None:
    if failed:
        warn(advice(failed, training), ModelWarning)


def warn_of_coefficients(posterior: Posterior) -> None:
    """Of failed checks that distort a summary. An intercept counts only where it stands alone."""
    model = posterior.model
    alone = {x.name for x in model.main_predictors if not any(x.design.formula.terms)}
    findings = (x for x in (*omissions(posterior), *misfits(posterior)) if not x.passed)
    failed = [x for x in findings if any(term or name in alone for name, term in x.terms(model))]
    warn_of(failed, model.training)
