"""Checks that models' priors allow a Bayes factor between them."""

from collections.abc import Mapping, Sequence
from typing import Any

from hierlearn.errors import ComparisonError
from hierlearn.model.model import Model


def check_centred(models: Mapping[Any, Model]) -> None:
    """Refuse a Bayes factor that would reward one model for a prior centred on the data."""
    by_kind = {model.is_centred_on_data: name for name, model in models.items()}
    if len(by_kind) > 1:
        raise ComparisonError(
            f"The default prior of the mean in {by_kind[True]!r} is centred on the data, and "
            f"{by_kind[False]!r} has no such prior to cancel it, so a Bayes factor is biased. "
            "To test the mean against a value, call term_tests(model, intercept=0). Otherwise give "
            "every model's intercept a prior of your own, or none of them."
        )


def check_proper(models: Sequence[Model]) -> None:
    """Refuse marginal likelihoods whose improper priors' arbitrary constants do not cancel."""
    improper = {
        (
            model.family.response.outcome.logarithm,
            any(coordinates.flat for coordinates, _ in model.coordinate_priors),
        )
        if model.specification.is_jzs
        else None
        for model in models
    }
    if len(improper) > 1:
        raise ComparisonError(
            "priors='jzs' is improper, so its marginal likelihood has an arbitrary constant. That "
            "cancels only against another 'jzs' fit with the same left side, where both or "
            "neither have a mean. For other comparisons, use the default priors throughout."
        )
