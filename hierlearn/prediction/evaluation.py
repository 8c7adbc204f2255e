"""Feeds a kernel with a population's parameters and a layout's data, a chunk of units at a time."""

from collections.abc import Callable, Iterator

import numpy as np

from hierlearn.arrays import Array
from hierlearn.design.distinct import distinct_rows
from hierlearn.family.units import Layout
from hierlearn.model.placement import Placed, place_data, place_design
from hierlearn.model.tracing import Quantity
from hierlearn.prediction.kernel import Kernel
from hierlearn.prediction.population import Population

LANES_WORTH_SORTING = 50


class Evaluation:
    """One of the family's graphs on a layout. Results may lack slots past the units' `lengths`."""

    def __init__(
        self, population: Population, layout: Layout, quantity: Quantity, running: bool = False
    ) -> None:
        model = population.model
        self.population, self.layout = population, layout
        self.kernel = Kernel(model, quantity, population.scalars, running)
        self.lengths = layout.rows.shape[1] - (layout.rows[:, ::-1] >= 0).argmax(axis=1)
        self.placed: dict[str, Placed | None] = {}
        if layout is model.layout:
            self.data, self.placed = model.data, {p.name: p.placed for p in model.predictors}
            return
        self.data = place_data(model.family, layout)
        for predictor in model.predictors:
            self.placed[predictor.name] = place_design(
                model.family,
                predictor.parameter,
                predictor.design,
                predictor.prior,
                layout,
                quantity == "describe",
            )

    def chunks(self) -> Iterator[slice]:
        return self.population.chunks(*self.layout.rows.shape)

    def each[T](self, function: Callable[[Array], T]) -> Iterator[T]:
        """A function of each chunk of all units."""
        units, slots = self.layout.rows.shape
        return self.population.each(function, np.arange(units), slots)

    def slots(self, units: slice | Array) -> int:
        """Enough for these units. Each number needs a program, so there are few to choose from."""
        most = self.layout.rows.shape[1]
        return int(most // 2 ** int(np.log2(most / self.lengths[units].max(initial=1))))

    def known(self, units: slice | Array) -> dict[str, Array]:
        slots = self.slots(units)
        return {name: numbers[units, :slots] for name, numbers in self.data.items()}

    def parameters(self, units: slice | Array) -> dict[str, Array]:
        count = len(self.layout.rows[units])
        return self.population.parameters(self.placed, (units, slice(self.slots(units))), count)

    def __call__(self, units: slice | Array, **more: Array) -> dict[str, Array]:
        return self.kernel(self.parameters(units) | more, self.known(units))

    def distinct(self) -> tuple[Array, Array]:
        """A number for each unit that it shares with those like it, and a unit for each number."""
        if self.population.lanes < LANES_WORTH_SORTING:
            return (every := np.arange(len(self.layout.rows))), every
        keys = [column for numbers in self.data.values() for column in numbers.T]
        for placed in filter(None, self.placed.values()):
            keys += list(np.append(distinct_rows(placed.matrices.columns())[0], -1)[placed.index].T)
        return distinct_rows(keys)

    def samples_effects(self) -> bool:
        """Whether some effects are unknown, and have no closed form."""
        population = self.population
        if population.effects_mode == "typical" or population.widens_residual:
            return False
        return population.effects_mode == "average" or any(
            (placed.matrices.codes[effects.place] >= effects.positions.shape[1]).any()
            for effects in population.model.effects
            if (placed := self.placed[effects.predictor.name])
        )
