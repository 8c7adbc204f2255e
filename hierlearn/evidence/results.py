"""A marginal likelihood, and what it shares with other results that may be unreliable."""

from dataclasses import KW_ONLY, dataclass

from hierlearn.alerts import warn


class ReliabilityWarning(UserWarning):
    """A criterion failed its own check; the message says what to do instead.

    Examples
    --------
    >>> import warnings
    >>> import hierlearn as hl
    >>> puzzles = hl.datasets.load_puzzles()
    >>> model = hl.HierarchicalNormal("RT ~ shape + (1|ID)", random_state=0).fit(puzzles)
    >>> with warnings.catch_warnings(action="ignore", category=hl.ReliabilityWarning):
    ...     hl.waic(model).reliable
    False
    """


@dataclass(frozen=True)
class Result:
    _: KW_ONLY
    problem: str | None = None

    @property
    def reliable(self) -> bool:
        return self.problem is None

    def warn(self, subject: str) -> None:
        if self.problem:
            warn(f"{subject} is unreliable. {self.problem}", ReliabilityWarning)


@dataclass(frozen=True)
class MarginalLikelihood(Result):
    """A marginal likelihood, as `log_marginal_likelihood` returns it.

    Attributes
    ----------
    value : float
        Its natural log.
    se : float
        The Monte Carlo standard error of `value`.
    reliable : bool
        Whether the fit converged and the method passed its check.
    problem : str or None
        If not, the cause and the remedy.

    Examples
    --------
    >>> import hierlearn as hl
    >>> model = hl.HierarchicalNormal("RT ~ shape", random_state=0).fit(hl.datasets.load_puzzles())
    >>> hl.log_marginal_likelihood(model).se < 0.1
    True
    """

    value: float
    se: float
