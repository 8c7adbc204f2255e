"""Scores several models on the same held-out sets, in the same order."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hierlearn.arrays import Array
from hierlearn.comparison import criteria
from hierlearn.comparison.folds import make_folds, set_of_rows
from hierlearn.comparison.held_out import HeldOut, by_columns, group_codes
from hierlearn.comparison.results import Elpd
from hierlearn.design import table as tables
from hierlearn.design.frames import as_frame
from hierlearn.errors import ComparisonError
from hierlearn.sampling.posterior import Posterior


class Matched:
    """Each model's held-out sets. `rows` gives its training rows in the first model's order."""

    def __init__(
        self, posteriors: Mapping[Any, Posterior], rows: Mapping[Any, Array], by: Any, data: Any
    ) -> None:
        self.posteriors = list(posteriors.values())
        models = [posterior.model for posterior in self.posteriors]
        if by is None:
            self.held = [HeldOut.units(model) for model in models]
        else:
            codes = group_codes(self._columns(rows, by, data), by)
            self.held = [
                HeldOut.groups(model, codes[np.argsort(order)], by)
                for model, order in zip(models, rows.values(), strict=True)
            ]
        first, first_sets = self.held[0], set_of_rows(models[0], self.held[0])
        self.unit = first.unit
        # Where each model keeps each of the first model's sets.
        self.orders = []
        for name, model, held in zip(posteriors, models, self.held, strict=True):
            sets, matching = set_of_rows(model, held)[rows[name]], np.empty(len(first), dtype=int)
            matching[first_sets] = sets
            if len(held) != len(first) or not np.array_equal(matching[first_sets], sets):
                raise ComparisonError(
                    f"{next(iter(posteriors))!r} is scored on {len(first)} units (each a "
                    f"{first.unit}) and {name!r} on {len(held)} (each a {held.unit}), which "
                    "answers a different question. Hold out the same groups with by=, or use "
                    "method='bayes_factor'."
                )
            self.orders.append(matching)

    def _columns(self, rows: Mapping[Any, Array], by: Any, data: Any) -> pd.DataFrame:
        """The columns of the data, or else of all models, on the first model's rows."""
        index = self.posteriors[0].model.training.table.index
        if data is not None:
            return tables.clean(as_frame(data).iloc[index], by_columns(by))
        each = zip(self.posteriors, rows.values(), strict=True)
        found = pd.concat(
            [
                posterior.model.training.table.iloc[order].set_axis(index)
                for posterior, order in each
            ],
            axis=1,
        )
        return found.loc[:, ~found.columns.duplicated()]

    def evaluate(self, method: str, cv: Any, max_refits: int, n_jobs: int | None) -> list[Elpd]:
        """Each model's result, with `pointwise` in the first model's order."""
        first, results = self.posteriors[0], []
        if method == "kfold":
            folds = make_folds(first.model, self.held[0], cv, first.settings.seed)
        for posterior, held, order in zip(self.posteriors, self.held, self.orders, strict=True):
            if method == "waic":
                result = criteria.waic(posterior)
            elif method == "loo":
                result = criteria.loo(posterior, held, max_refits, n_jobs)
            else:
                reordered = [
                    (train[order.argsort()], test[order.argsort()]) for train, test in folds
                ]
                result = criteria.kfold(posterior, held, reordered, n_jobs)
            results.append(replace(result, terms=result.terms[order], copies=result.copies[order]))
        return results
