"""Checks that residuals which are near in time are independent."""

import numpy as np
import pandas as pd
from scipy.stats import norm

from hierlearn.arrays import Array, PandasSeries
from hierlearn.checks.findings import Finding
from hierlearn.checks.inspection import Inspection
from hierlearn.checks.levels import levels_of
from hierlearn.design.distinct import distinct_rows
from hierlearn.errors import DataError
from hierlearn.family import Rows

WINDOWS = (1, 20)  # earlier rows: one for dependence between neighbours, and more for slow drift
FAILED_UNDER = 0.01


def serial_finding(fit: Inspection, times: PandasSeries) -> Finding:
    """Under the model, the residuals of any one posterior draw are independent."""
    if not isinstance(fit.model.training.units, Rows):
        raise DataError("A model of series states how its trials depend on time. Drop time=.")
    ranks = pd.factorize(times, sort=True)[0]
    # A series belongs to the largest groups in which times seldom repeat.
    options = {None: 0 * ranks} | {x.grouping.name: x.codes for x in levels_of(fit, fit.first)}
    group, codes = max(
        options.items(),
        key=lambda x: (round(len(distinct_rows([x[1], ranks])[1]) / len(ranks), 1), -x[1].max()),
    )
    order = np.lexsort([ranks, codes])
    if len(distinct_rows([codes, ranks])[1]) < len(ranks) / 2:
        raise DataError(
            f"Most values of {times.name!r} repeat within each series, so they give no order. Pass "
            "a column such as the number of the trial, and give each series a group term."
        )
    residuals = fit.scores(fit.first.name).draws[order].astype(float)
    found = [_correlation(residuals, codes[order], window) for window in WINDOWS]
    (correlation, _), z = found[0], max(abs(z) for _, z in found)
    within = f" within {group}" if group else ""
    text = f"Neighbouring residuals{within} have a correlation of {correlation:.2f}"
    if 2 * len(WINDOWS) * norm.sf(z) > FAILED_UNDER:
        return Finding("serial correlation", True, f"{text}, which chance could give.")
    blocks = f"(1|{group}:block)" if group else "(1|block)"
    return Finding(
        "serial correlation",
        False,
        f"{text}, and they drift with {times.name} by more than chance allows. Where conditions "
        "come in blocks, that passes for an effect or for individual differences in one.",
        f"Add a column 'block' that numbers short runs of {times.name}, and add {blocks} to the "
        "formula.",
    )


def _correlation(residuals: Array, codes: Array, window: int) -> tuple[float, float]:
    """Of each residual with the sum of those just before it in its series, and its z value."""
    places = np.arange(len(codes))
    starts = np.maximum(places - window, np.searchsorted(codes, codes))
    sums = np.vstack([0 * residuals[:1], residuals.cumsum(axis=0)])
    earlier = sums[places] - sums[starts]
    products = residuals * earlier
    sizes = np.sqrt((residuals[places > starts] ** 2).sum(axis=0) * (earlier**2).sum(axis=0))
    errors = np.sqrt((products**2).sum(axis=0))
    return tuple((products.sum(axis=0) / np.maximum(x, 1e-300)).mean() for x in (sizes, errors))
