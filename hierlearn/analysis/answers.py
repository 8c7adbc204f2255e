"""Marks the answer to a question with what the completed model added, and with any failed check."""

from collections.abc import Iterable, Sequence

import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from hierlearn.alerts import warn
from hierlearn.analysis.printing import with_remarks
from hierlearn.arrays import PandasSeries
from hierlearn.checks.completion import Completion, advice
from hierlearn.checks.findings import Finding
from hierlearn.model.training import Training


def remarks_on(added: Iterable[str], problems: Sequence[Finding], training: Training) -> list[str]:
    """The lines to print beneath an answer."""
    listed = "; ".join(added)
    addition = [f"Added to the model: {listed}. See hierlearn.check."]
    doubt = [f"Not reliable. {advice(problems, training)}"]
    return addition * bool(listed) + doubt * bool(problems)


def marked[T: (pd.DataFrame, PandasSeries)](
    answer: T,
    completion: Completion,
    remarks: Iterable[str | None] = (),
) -> T:
    """An answer from the completed fit, with further remarks."""
    posterior = completion.posterior
    problems: list[Finding] = completion.problems()
    lines = [
        *remarks_on(completion.added, problems, completion.written.model.training),
        *filter(None, [*remarks, *completion.remarks]),
    ]
    if has_failed := bool(completion.amendments and posterior.problem):
        lines.append(f"The fit of the completed model is not reliable. {posterior.problem}")
        warn(lines[-1], ConvergenceWarning)
    answer.attrs |= {"added": completion.added, "reliable": not (problems or has_failed)}
    return with_remarks(answer, lines)
