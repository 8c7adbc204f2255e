"""Tests of terms in the completed model."""

from collections.abc import Iterator, Sequence

from hierlearn.checks.amendments import Amendment
from hierlearn.checks.completion import Completion
from hierlearn.design.formula import columns_of
from hierlearn.hypotheses.term_models import TermTest, tests_of
from hierlearn.wrappers import Estimator


def _is_supplied(amendment: Amendment, test: TermTest) -> bool:
    """A test adds its predictor's slopes whatever the data show."""
    owners = test.model.family.combinations.get(test.predictor.name, [test.predictor.name])
    groups = [missing.group for missing in test.supplied]
    return amendment.parameter in owners and amendment.group in groups


def beyond(test: TermTest, completion: Completion) -> Completion:
    """The completion, less what the test adds by itself."""
    return completion.superseded(lambda amendment: _is_supplied(amendment, test))


def completed_tests(
    estimator: Estimator, tests: Sequence[TermTest], intercept: float | None, parameter: str | None
) -> Iterator[tuple[TermTest, Completion]]:
    """Each of these tests of the model as written, as the same test of its completed model."""
    priors = estimator.fit_params_["priors"]
    known: dict[tuple[Amendment, ...], dict[str, TermTest]] = {
        (): {test.label: test for test in tests}
    }
    for test in tests:
        whole = Completion.of(estimator, columns_of(test.term), as_written=not test.adds_slopes)
        completion = beyond(test, whole)
        if (key := completion.amendments) not in known:
            value = test.hypothesis.value if intercept is None and not test.term else intercept
            restated = tests_of(completion.model, priors, True, value, parameter)
            known[key] = {each.label: each for each in restated}
        yield known[key][test.label], completion


def added_by(test: TermTest, completion: Completion) -> list[str]:
    """All that the test's two models have beyond the formula."""
    own = (Amendment(test.predictor.name, group=x.group, written=x.written) for x in test.supplied)
    return [*completion.added, *(amendment.text(test.model.training) for amendment in own)]
