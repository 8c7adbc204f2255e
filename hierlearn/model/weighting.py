"""What `sample_weight` means: counts of rows, relative weights, or precisions."""

import numpy as np
import pandas as pd

from hierlearn.arrays import Array
from hierlearn.design.distinct import distinct_rows
from hierlearn.design.expressions import Scope
from hierlearn.design.formula import term_label
from hierlearn.design.weights import PRECISIONS, WEIGHTS, weights_of
from hierlearn.errors import DataError, HierlearnError
from hierlearn.family import Continuous
from hierlearn.model.training import Training

WEIGHTINGS = (None, "counts", "relative", "precision")
LARGEST_MEAN_COUNT = 100  # of one measurement, before the weights are more likely sizes
MAINLY = 0.5  # of the weights' variance


def meaning_of(weights: Array, weighting: str | None) -> str:
    """Unless the user has said, whole numbers are counts and fractions are relative."""
    return weighting or ("relative" if (weights % 1).any() else "counts")


def as_meant(frame: pd.DataFrame, meaning: str) -> pd.DataFrame:
    """The frame with its weights as frequencies or as precisions, or without them if all are 1."""
    if WEIGHTS not in frame:
        return frame
    weights, frame = weights_of(frame), frame.drop(columns=WEIGHTS)
    if meaning == "relative":  # they then add up to Kish's effective sample size
        weights = weights / np.nanmax(weights)
        weights = weights * np.nansum(weights) / np.nansum(weights**2)
    if np.allclose(weights, 1, 1e-12, 0) and meaning != "precision":
        return frame
    return frame.assign(**{PRECISIONS if meaning == "precision" else WEIGHTS: weights})


def check_weights(training: Training, meaning: str, is_stated: bool) -> None:
    """Refuse weights that cannot have this meaning, or whose meaning is in doubt."""
    family, weights = training.family, weights_of(training.table)
    is_measurement = family.response.measure == Continuous.measure
    if meaning == "precision" and not family.reads_precisions:
        raise HierlearnError(
            'weighting="precision" is for HierarchicalNormal without se=, and for '
            'HierarchicalStudentT. For this model, weights are "counts" or "relative".'
        )
    if (
        meaning == "counts"
        and is_measurement
        and not is_stated
        and weights.mean() > LARGEST_MEAN_COUNT
    ):
        raise DataError(
            f"sample_weight holds whole numbers with a mean of {weights.mean():,.0f}. As counts "
            f"they would make {weights.sum():,.0f} observations. Say what they mean: "
            'weighting="precision" if a row with more weight is less noisy, "relative" if it '
            'stands for more of a population, or "counts" if each value was observed so many times.'
        )
    if meaning == "relative" and WEIGHTS in training.table:
        _check_within_groups(training, weights)


def _check_within_groups(training: Training, weights: Array) -> None:
    """Weighting a person's rows does not weight the person, since each has one effect."""
    groupings = (group.factors for each in training.formulas.values() for group in each.groups)
    for factors in dict.fromkeys(groupings):
        labels = map(Scope(training.table).labels, factors)
        codes, examples = distinct_rows([pd.factorize(each)[0] for each in labels])
        means = np.bincount(codes, weights) / np.bincount(codes)
        within = ((weights - means[codes]) ** 2).sum() / max(len(codes) - len(examples), 1)
        if within < (1 - MAINLY) * weights.var(ddof=1):
            raise DataError(
                f"sample_weight differs mainly between the levels of {term_label(factors)!r}, and "
                "weighting a level's rows does not weight the level. For a population, fit without "
                "weights and poststratify: means(model, data=census, weights=...). If rows with "
                'more weight are less noisy, pass weighting="precision".'
            )
