"""The log likelihood for the engine, with identical units merged."""

from collections.abc import Mapping
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from hierlearn.arrays import Array, row_chunks
from hierlearn.design.distinct import distinct_rows
from hierlearn.engine.tensors import UNROLLED, Packed
from hierlearn.engine.values import Operand, Summand, data, product, take
from hierlearn.model.model import Model
from hierlearn.model.predictor import Predictor

FEW_COLUMNS = 2  # up to here, multiplying each column in passing beats a matrix product
MANY_COLUMNS = 12  # from here, it pays to multiply only the distinct rows
# In the time that one slot of one unit takes, building the program included.
SLOT_OVERHEAD, PACKED_LANE, PACKED_OVERHEAD = 30, 3, 600


class LinearPredictor:
    """Evaluates a predictor with as little work on each row as its design allows.

    Fixed columns that are constant within a group term's groups join the groups' intercepts.
    """

    def __init__(self, model: Model, predictor: Predictor) -> None:
        self.predictor = predictor
        self.span = next(
            span for candidate, span in model.coordinate_spans() if candidate is predictor
        )
        self.group_terms = model.effects_of(predictor)
        self.slopes = [effects.slopes for effects in self.group_terms]
        self.fixed = fixed = predictor.placed.matrices.fixed
        left = np.ones(fixed.shape[1], dtype=bool)
        self.absorbed: list[Array] = []
        for effects in self.group_terms:
            by_level = effects.absorbed(fixed) * left
            self.absorbed.append(by_level if by_level.any() else by_level[:, :0])
            left &= ~by_level.any(axis=0)
        # Apart from the numbers, the columns of factors have few distinct rows.
        is_indicator = np.ones(len(left), dtype=bool)
        for rows in row_chunks(*fixed.shape):
            is_indicator &= ((fixed[rows] == 0) | (np.abs(fixed[rows]) == 1)).all(axis=0)
        self.tabled = []
        for chosen in (left & is_indicator, left):
            if len(places := np.flatnonzero(chosen)) >= MANY_COLUMNS:
                cells, examples = distinct_rows([fixed[:, place] for place in places])
                self.tabled.append((places, cells, fixed[np.ix_(examples, places)]))
                left[places] = False
        self.left = np.flatnonzero(left)

    def bind(self, coordinates: Operand, effects: Operand) -> partial[Operand]:
        """A function from rows of the design to the predictor on them."""
        prior = self.predictor.prior
        predictor_coordinates = take(coordinates, np.arange(self.span.start, self.span.stop))
        coefficients = product(prior.basis, predictor_coordinates) + data(prior.origin)
        tables = []
        for term, absorbed in zip(self.group_terms, self.absorbed, strict=True):
            columns = [take(effects, positions) for positions in term.positions]
            tables.append([columns[0] + product(absorbed, coefficients), *columns[1:]])
        by_cell = [
            product(distinct, take(coefficients, places)) for places, _, distinct in self.tabled
        ]
        return partial(self._at, take(coefficients, self.left), by_cell, tables)

    def _at(
        self, left: Operand, by_cell: list[Operand], tables: list[list[Operand]], rows: Array
    ) -> Operand:
        result: Operand = 0.0
        for term, slopes, columns in zip(self.group_terms, self.slopes, tables, strict=True):
            for slope, table in zip(slopes[rows].T, columns, strict=True):
                result = result + take(table, term.codes[rows]) * data(slope)
        for table, (_, cells, _) in zip(by_cell, self.tabled, strict=True):
            result = result + take(table, cells[rows])
        if len(self.left) > FEW_COLUMNS:
            result = result + product(self.fixed[np.ix_(rows, self.left)], left)
        else:
            for place, column in enumerate(self.left):
                result = result + take(left, place) * data(self.fixed[rows, column])
        return result + data(self.predictor.placed.matrices.offset[rows])


type _Merged = tuple[Array, Array, dict[str, Array]]  # examples, with their weights and their data


def _merged(model: Model, designs: list[Array], known: dict[str, Array]) -> _Merged:
    codes, units = distinct_rows([*(column for x in known.values() for column in x.T), *designs])
    return units, np.bincount(codes, model.weights), {name: x[units] for name, x in known.items()}


def _summarised(model: Model, designs: list[Array], known: dict[str, Array]) -> _Merged | None:
    """A cell of normal rows has the likelihood of two: at its mean, plus and minus its SD."""
    if not model.family.is_normal:
        return None
    rest = (x[:, 0] for name, x in known.items() if name not in ("y", "log_jacobian"))
    codes, units = distinct_rows([*rest, *designs])
    if model.layout.rows.shape[1] > 1 or 2 * len(units) >= len(codes):
        return None
    totals = np.bincount(codes, model.weights)

    def mean(values: Array) -> Array:
        return np.bincount(codes, model.weights * values) / np.where(totals, totals, 1.0)

    centres = mean(y := known["y"][:, 0])
    sds, units = np.sqrt(mean((y - centres[codes]) ** 2)), np.tile(units, 2)
    pairs = {
        "y": np.concatenate([centres - sds, centres + sds])[:, None],
        "log_jacobian": np.tile(mean(known["log_jacobian"][:, 0]), 2)[:, None],
    }
    return units, np.tile(totals / 2, 2), {name: x[units] for name, x in known.items()} | pairs


class _Batch(NamedTuple):
    """Units that share their instructions, with their weights and their data in so many slots."""

    units: Array
    weights: Array
    known: dict[str, Array]
    slots: int


def _unrolled_cost(units: Any, slots: int) -> Any:
    return slots * (units + SLOT_OVERHEAD)


def _packed_cost(units: Any, slots: int) -> Any:
    return slots * units * PACKED_LANE + PACKED_OVERHEAD


def _by_length(members: Array, lengths: Array) -> list[tuple[int, Array]]:
    """The cheapest way to part these units into batches, each padded to its longest."""
    lengths = lengths[members]
    distinct, counts = np.unique(lengths, return_counts=True)
    shorter = np.append(0, counts.cumsum())
    # For the units of the first k lengths: their least cost, and the lengths of their batches.
    least, ends = [0.0], [[0]]
    for k, slots in enumerate(distinct.tolist(), start=1):
        units = shorter[k] - shorter[:k]
        costs = least + np.minimum(_unrolled_cost(units, slots), _packed_cost(units, slots))
        least.append(costs.min())
        ends.append([*ends[costs.argmin()], slots])
    return [
        (high, members[(low < lengths) & (lengths <= high)]) for low, high in pairwise(ends[-1])
    ]


class Likelihood:
    """The distinct units of a model, in batches of one case and of similar length."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.predictors = {p.name: LinearPredictor(model, p) for p in model.predictors}
        self.graph = model.graph("log_density")
        designs = []
        for predictor in model.predictors:
            cells = distinct_rows(predictor.placed.matrices.columns())[0]
            designs += list(np.append(cells, -1)[predictor.placed.index].T)
        known = {name: model.data[name] for name in self.graph.data}
        units, weights, known = _summarised(model, designs, known) or _merged(model, designs, known)
        # Neighbours that add to the same gradient entry would wait for each other.
        order = np.random.default_rng(0).permutation(np.flatnonzero(weights))
        units = units[order]
        keys = [model.data[name][units, 0] for name in model.case_names(model.data)]
        keys += [predictor.placed.index[units, 0] < 0 for predictor in model.predictors]
        cases = distinct_rows(keys)[0] if len(units) else units
        lengths = model.layout.lengths[units]
        self.batches = []
        for case in np.unique(cases):
            for slots, members in _by_length(np.flatnonzero(cases == case), lengths):
                chosen = order[members]
                own = {name: x[chosen, :slots] for name, x in known.items()}
                self.batches.append(_Batch(units[members], weights[chosen], own, slots))

    def terms(
        self, scalars: Mapping[str, Operand], coordinates: Operand, effects: Operand
    ) -> list[Summand]:
        bound = {
            name: predictor.bind(coordinates, effects)
            for name, predictor in self.predictors.items()
        }

        def term(batch: _Batch) -> Summand:
            units, weights, known, slots = batch
            is_packed = _packed_cost(len(units), slots) < _unrolled_cost(len(units), slots)
            algebra = Packed(len(units)) if is_packed else UNROLLED

            def parameter(name: str) -> Any:
                if name in scalars:
                    return scalars[name]
                index = self.predictors[name].predictor.placed.index[units, :slots]
                return algebra.entries(bound[name], index) if index[0, 0] >= 0 else [0.0]

            outputs = self.graph.lower(
                parameter, lambda name: algebra.entries(data, known[name]), slots, algebra
            )
            return outputs["log_density"].item() * data(weights), len(units)

        return list(map(term, self.batches))
