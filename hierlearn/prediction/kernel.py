"""Runs one of a family's graphs for many units and draws."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hierlearn.arrays import Array
from hierlearn.design.distinct import distinct_rows
from hierlearn.engine.program import Program
from hierlearn.engine.tensors import UNROLLED, Growing
from hierlearn.engine.values import concatenate, data, inputs, segment, take
from hierlearn.model.model import Model
from hierlearn.model.tracing import Graph, Quantity


class Kernel:
    """Maps parameters (units, slots or 1, lanes) and data (units, slots) to (units, slots, lanes).

    A lane is a draw. With `running`, a unit's log density is given after each of its slots.
    A `graph` takes the place of the model's own.
    """

    def __init__(
        self,
        model: Model,
        quantity: Quantity,
        scalars: Mapping[str, Array],
        running: bool = False,
        graph: Graph | None = None,
    ) -> None:
        self.model, self.scalars, self.running = model, scalars, running
        self.graph = graph or model.graph(quantity)
        self._each_slot = running or quantity != "log_density"
        inputs_by_id = {id(x): name for name, x in self.graph.parameters.items()}
        # If all outputs are parameters as they stand, no program is needed.
        self._passed = {
            name: inputs_by_id[id(x)]
            for name, x in self.graph.outputs.items()
            if id(x) in inputs_by_id
        }
        self._programs: dict[Any, Program] = {}

    def __call__(
        self, parameters: Mapping[str, Array], known: Mapping[str, Array]
    ) -> dict[str, Array]:
        units, slots = known["observed"].shape
        if not known["observed"].any():  # then no response was read, and none matters
            known = {**dict.fromkeys(self.graph.data, known["observed"]), **known}
        lanes = next(iter(parameters.values())).shape[2]
        if len(self._passed) == len(self.graph.outputs):
            every = {**self.scalars, **parameters}
            return {
                name: np.broadcast_to(every[source], (units, slots, lanes))
                for name, source in self._passed.items()
            }
        given = {name: parameters[name] for name in self.graph.parameters if name in parameters}
        cases = [name for name in self.model.case_names(known) if name in self.graph.data]
        varying = [name for name in self.graph.data if name not in cases]
        columns = [x.reshape(units, -1) for x in given.values()] + [known[name] for name in varying]
        points = np.concatenate([*columns, np.zeros((units, 1))], axis=1)
        codes, examples = distinct_rows([np.zeros(units), *(known[name][:, 0] for name in cases)])
        widths = tuple((name, x.shape[1]) for name, x in given.items())
        shape = (len(self.graph.outputs), slots if self._each_slot else 1, lanes)
        results = np.empty((units, np.prod(shape)))
        for code, example in enumerate(examples):
            fixed = tuple((name, float(known[name][example, 0])) for name in cases)
            key = (widths, fixed, slots, lanes)
            if key not in self._programs:
                self._programs[key] = self._build(dict(widths), dict(fixed), varying, slots, lanes)
            if len(examples) == 1:
                results = self._programs[key](points)
            else:
                results[codes == code] = self._programs[key](points[codes == code])
        return dict(
            zip(self.graph.outputs, results.reshape(units, *shape).swapaxes(0, 1), strict=True)
        )

    def _build(
        self,
        widths: dict[str, int],
        fixed: dict[str, float],
        varying: list[str],
        slots: int,
        lanes: int,
    ) -> Program:
        source, end = inputs(sum(widths.values()) * lanes + len(varying) * slots + 1), 0
        parameters: dict[str, Any] = {name: data(draws) for name, draws in self.scalars.items()}
        for name, width in widths.items():
            each = [segment(source, end + slot * lanes, lanes) for slot in range(width)]
            parameters[name] = each[0] if name in self.scalars else each
            end += width * lanes
        known: dict[str, Any] = {name: [value] for name, value in fixed.items()}
        for name in varying:
            known[name] = [take(source, place) for place in range(end, end + slots)]
            end += slots
        results, algebra = [], Growing() if self.running else UNROLLED
        for length in range(1, slots + 1) if self.running else [slots]:
            for output in self.graph.lower(
                parameters.__getitem__, known.__getitem__, length, algebra
            ).values():
                count = slots if self._each_slot and not self.running else 1
                results += list(np.broadcast_to(output, count))
        return Program(source, concatenate(results, lanes))
