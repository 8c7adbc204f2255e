"""check(): whether the model suits the data."""

from typing import Any

import pandas as pd

from hierlearn.analysis.printing import FindingsTable
from hierlearn.arrays import PandasSeries
from hierlearn.checks.amendments import remedy
from hierlearn.checks.catalogue import (
    LEAST_DRAWS,
    can_be_checked,
    misfits,
    noise_of_levels,
    omissions,
)
from hierlearn.checks.findings import Finding
from hierlearn.checks.inspection import Inspection
from hierlearn.checks.serial import serial_finding
from hierlearn.design import table as tables
from hierlearn.design.frames import as_frame
from hierlearn.errors import DataError, HierlearnError
from hierlearn.model.training import Training
from hierlearn.sampling.posterior import Posterior
from hierlearn.wrappers import Estimator, posterior_of


def check(model: Estimator, time: str | None = None, *, data: Any = None) -> pd.DataFrame:
    """Check the model against its data, and say how to mend what it lacks.

    It looks for missing slopes, overdispersion, unequal spread, and slopes that differ within and
    between groups. It also holds means, zeros and piles of values against simulated replicates.

    Parameters
    ----------
    model : fitted estimator
        One of hierlearn's, or a search over one.
    time : str, optional
        A column that orders the rows, such as the trial. It adds a check of serial correlation.
    data : frame, optional
        The table that was fitted. It is needed only for the `time` of a saved model, and only if
        the formula does not use that column.

    Returns
    -------
    DataFrame
        A row for each check that applies, failed ones first: `passed`, `finding` and `remedy`. A
        check that passes may still have a remedy, which questions such as `contrasts` then apply.

    Examples
    --------
    >>> import hierlearn as hl
    >>> sleep = hl.datasets.load_sleepstudy()
    >>> model = hl.HierarchicalNormal("Reaction ~ Days + (1|Subject)", random_state=0).fit(sleep)
    >>> hl.check(model).loc["Days by Subject", "remedy"]
    'Fit "Reaction ~ Days + (Days|Subject)".'
    """
    posterior = posterior_of(model)
    if not can_be_checked(posterior):
        raise HierlearnError(f"Checks need at least {LEAST_DRAWS} draws. Fit with more draws.")
    findings = [*omissions(posterior), *_of_individuals(posterior), *misfits(posterior)]
    if time is not None:
        times = _times(posterior.model.training, time, data)
        findings.append(serial_finding(Inspection(posterior), times))
    findings.sort(key=lambda finding: (finding.passed, not finding.remedy))
    table = FindingsTable(
        [(finding.passed, finding.text, finding.remedy) for finding in findings],
        pd.Index([finding.name for finding in findings], name="check"),
        ["passed", "finding", "remedy"],
    )
    return table.astype({"passed": bool})


def _of_individuals(posterior: Posterior) -> list[Finding]:
    return [
        Finding(
            f"{amendment.parameter} by {group}",
            True,
            f"The noise ({amendment.parameter}) differs between the levels of {group}. "
            "That bears only on questions about individuals, which allow for it.",
            remedy(posterior.model.training, [amendment]),
        )
        for group, amendment in noise_of_levels(posterior).items()
    ]


def _times(training: Training, name: str, data: Any) -> PandasSeries:
    """The column's value in each training row."""
    frame = training.table if name in training.table else training.unsaved.frame
    if data is not None:
        frame, response = as_frame(data), training.family.response
        is_same = training.table.index.max() < len(frame)
        if is_same and response.outcome.name in frame:
            rows = tables.clean(frame.loc[training.table.index], response.columns)
            fitted, given = (response.read(each)["value"] for each in (training.table, rows))
            is_same = (fitted == given).all()
        if not is_same:
            raise DataError("data must be the table that was fitted, with its rows in that order.")
    if frame is None:
        raise DataError(
            f"A saved model keeps only the columns that it uses, and {name!r} is not one. Pass the "
            "table that was fitted as data=."
        )
    table = tables.clean(frame.loc[training.table.index], [name])
    if table[name].isna().any():
        raise DataError(f"Column {name!r} has blanks, so it gives no order. Fill them in.")
    if table[name].dtype.kind not in "ifmM" and not getattr(table[name].dtype, "ordered", False):
        raise DataError(
            f"Column {name!r} holds text, which gives no order in time. Convert it to numbers, or "
            "to dates with pd.to_datetime."
        )
    return table[name]
