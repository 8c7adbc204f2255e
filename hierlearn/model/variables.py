"""The names and dimensions that the PyMC graph and the DataTree of its draws share."""

from functools import cached_property
from typing import Any

import numpy as np

from hierlearn import limits
from hierlearn.arrays import Array
from hierlearn.model.effects import CovarianceBlock
from hierlearn.model.model import Model

type Variable = tuple[str, tuple[str, ...]]  # a name, and its dimensions


def variable_name(name: str) -> str:
    """PyMC and xarray refuse a slash, so it becomes the look-alike division slash."""
    if name in ("chain", "draw"):  # the axes of every draw
        return f"{name}_"
    return name.replace("/", "\N{DIVISION SLASH}").replace("::", ":\N{RATIO}")


class Variables:
    """The variables that have dimensions, whose labels are in `coords`."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.coords: dict[str, Any] = {}
        scalars = [*model.names, *(each.name for each in model.hyperparameters)]
        self._taken = {"chain", "draw", *map(variable_name, scalars)}
        self.coordinates: dict[str, Variable] = {}
        for coordinates, places in model.coordinate_priors:
            axis = self._axis(f"coordinate({coordinates.name})", tuple(range(len(places))))
            self.coordinates[coordinates.name] = (
                self._unused(f"coordinates({coordinates.name})"),
                (axis,),
            )
        self.standardised: dict[CovarianceBlock, Variable] = {}
        for block in model.covariance_blocks:
            first, grouping = block.effect_names[0], block.grouping
            dims = (
                self._axis(f"column({first})", tuple(range(len(block.positions)))),
                self._axis(grouping.name, grouping.labels, f"{block.members[0].predictor.name}."),
            )
            self.standardised[block] = self._unused(f"standardised({first})"), dims
        axes = ["observation"] if model.layout.trial is None else ["series", "trial"]
        name = self._unused(model.family.response.outcome.name)
        self.response: Variable = name, tuple(map(self._unused, axes))

    def _unused(self, name: str, prefix: str = "") -> str:
        name = variable_name(name)
        while name in self._taken:
            name = prefix + name if prefix else f"{name}_"
        self._taken.add(name)
        return name

    def _axis(self, name: str, labels: Any, prefix: str = "") -> str:
        """Predictors on different rows may know different levels of one factor."""
        if self.coords.get(axis := variable_name(name)) != labels:
            self.coords[axis := self._unused(name, prefix)] = labels
        return axis

    @cached_property
    def units(self) -> Array:
        """The unit behind each observation: one that stands for several comes so many times."""
        if self.model.training.has_fractions:
            return np.arange(len(self.model.weights))
        limits.check_expansion(self.model.weights.sum(), "An observed variable")
        return np.repeat(np.arange(len(self.model.weights)), self.model.weights.astype(int))

    @cached_property
    def observed(self) -> Array:
        """The response's values, with NaN where a series lacks a trial."""
        values = np.where(self.model.layout.observed, self.model.data["value"], np.nan)[self.units]
        return self.typed(values if len(self.response[1]) > 1 else values[:, 0])

    def typed(self, values: Array) -> Array:
        """Values of a discrete response as integers, if none is missing or too large for that."""
        is_whole = self.model.family.response.is_discrete and (np.abs(values) < 2.0**63).all()
        return values.astype(np.int64) if is_whole else values

    @property
    def observation_coords(self) -> dict[str, Array]:
        """Observations and series count from 0, and trials from 1."""
        sizes = zip(self.response[1], self.observed.shape, strict=True)
        return {axis: np.arange(size) + start for start, (axis, size) in enumerate(sizes)}
