"""One scalar prior: PyMC's density and transform, lowered for the engine."""

import inspect
import math
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import continuous
from pymc.distributions.transforms import Interval, logodds
from pytensor.graph.traversal import ancestors

from hierlearn.arrays import Array
from hierlearn.engine.lowering import FailedCheckError, lower
from hierlearn.engine.values import Operand, Value, as_numbers, data, inputs, replay
from hierlearn.errors import PriorError, listing, suggestion
from hierlearn.family.random_variables import random_values
from hierlearn.model.natural_scale import SCALES, Linked, linked_variable
from hierlearn.priors import Prior, linked

FLAT = Prior("Flat")
# Only these names are ever looked up in PyMC, so a saved file can call nothing else.
DISTRIBUTIONS = tuple(sorted({*continuous.__all__} - {"Flat", "HalfFlat"}))
POSITIVE_ARGUMENTS = frozenset({"sigma", "tau", "lam", "scale", "s"})
# PyMC's own transforms of these do not map the line onto the support, one to one.
TRANSFORMS = {
    "LogitNormal": {"default_transform": logodds},
    "VonMises": {"default_transform": Interval(-math.pi, math.pi)},
    "Wald": {"default_transform": Interval(bounds_fn=lambda *inputs: (inputs[-1], None))},
}


def random_variable(name: str, prior: Prior, **options: Any) -> Any:
    """A free variable of the PyMC model that is being built."""
    return _variable(name, prior.distribution, _linked(prior), prior.arguments, **options)


def _variable(
    name: str, distribution: str, link: Linked | None, arguments: Any, **options: Any
) -> Any:
    kind = getattr(pm, distribution)
    if link is not None:
        return linked_variable(name, partial(kind.dist, **arguments), link, **options)
    return kind(name, **arguments, **options, **TRANSFORMS.get(distribution, {}))


def _linked(prior: Prior) -> Linked | None:
    if prior.link is None:
        return None
    with np.errstate(divide="ignore"):
        lower, upper = SCALES[prior.link].forward(np.array(support(linked(prior, None))))
    return prior.link, float(lower), float(upper)


class _Graph(NamedTuple):
    arguments: dict[str, Any]
    free: Any
    natural: Any
    log_density: Any
    given: Any
    unconstrained: Any
    at_given: Any


@cache
def _graph(distribution: str, names: tuple[str, ...], link: Linked | None = None) -> _Graph:
    arguments = {name: pt.dscalar(name) for name in names}
    with pm.Model(model=None) as model:
        variable = _variable("x", distribution, link, arguments)
    free, given = model.rvs_to_values[variable], pt.dscalar("given")
    transform, arguments_of = model.rvs_to_transforms[variable], variable.owner.inputs
    at_given = pm.logp(variable, given)
    if transform is None:
        return _Graph(arguments, free, free, pm.logp(variable, free), given, given, at_given)
    natural, unconstrained = (
        transform.backward(free, *arguments_of),
        transform.forward(given, *arguments_of),
    )
    at_free = pm.logp(variable, natural) + transform.log_jac_det(free, *arguments_of)
    return _Graph(arguments, free, natural, at_free, given, unconstrained, at_given)


@lru_cache(maxsize=1024)
def _lowered(
    source: str,
    outputs: tuple[str, ...],
    distribution: str,
    link: Linked | None,
    /,
    **arguments: float,
) -> tuple[list[Operand], Value]:
    """Lowering takes far longer than replaying, and one fit builds several programs."""
    graph, value = _graph(distribution, tuple(sorted(arguments)), link), inputs(1)
    givens = {graph.arguments[name]: float(number) for name, number in arguments.items()}
    results = lower(
        [getattr(graph, name) for name in outputs], {**givens, getattr(graph, source): value}
    )
    return [result.item() for result in results], value


def _evaluate(prior: Prior, outputs: tuple[str, ...], source: str, value: Operand) -> list[Any]:
    lowered = _lowered(source, outputs, prior.distribution, _linked(prior), **prior.arguments)
    return replay(*lowered, value)


def constrain(prior: Prior, free: Operand) -> tuple[Operand, Operand]:
    """The natural value of an unconstrained one, and its log density with the Jacobian."""
    natural, log_density = _evaluate(prior, ("natural", "log_density"), "free", free)
    return natural, log_density


def unconstrain(prior: Prior, natural: Array) -> Array:
    """The inverse of `constrain`; not finite outside the support."""
    (free,) = _evaluate(prior, ("unconstrained",), "given", data(natural))
    return as_numbers(free, natural.shape)


def log_density(prior: Prior, natural: Array) -> Array:
    """Of natural values; 0 under a flat prior."""
    (found,) = _evaluate(prior, ("at_given",), "given", data(natural))
    return as_numbers(found, natural.shape)


def support(prior: Prior) -> tuple[float, float]:
    lowest, highest = sorted(_evaluate(prior, ("natural",), "free", x)[0] for x in (-1e300, 1e300))
    return -math.inf if lowest <= -1e300 else lowest, math.inf if highest >= 1e300 else highest


def has_mean(prior: Prior) -> bool:
    """Whether its density falls faster than 1 / x^2, far out on the right."""
    near, far = log_density(prior, np.array([1e30, 1e31]))
    return not far - near > -2.01 * math.log(10) if np.isfinite(near) else True


@lru_cache(maxsize=64)
def _sized(distribution: str, count: int, /, **arguments: float) -> Any:
    return getattr(pm, distribution).dist(**arguments, size=count)


def draw(prior: Prior, count: int, rng: np.random.Generator) -> Array:
    values = random_values(_sized(prior.distribution, count, **prior.arguments), rng)
    return values if prior.link is None else np.asarray(SCALES[prior.link].forward(values))


def validate(key: str, prior: Prior, lowest: float = -math.inf, highest: float = math.inf) -> None:
    """Refuse a prior that is no proper distribution between the bounds."""
    name = str(prior.distribution)
    if name not in DISTRIBUTIONS:
        raise PriorError(
            f"The prior for {key!r} cannot be {name!r}.{suggestion(name, DISTRIBUTIONS)} "
            f"Choose from {listing(DISTRIBUTIONS)}, or give a number to fix the parameter."
        )
    signature = inspect.signature(getattr(pm, name).dist).parameters
    valid = [argument for argument in signature if argument not in ("args", "kwargs", "size")]
    problem = _problem(prior, valid)
    if problem:
        raise PriorError(
            f"The prior {prior} for {key!r} is impossible: {problem}. "
            f"The arguments of {name} are {listing(valid)}."
        )
    low, high = support(prior)
    if low < lowest or high > highest:
        raise PriorError(
            f"{key!r} lies between {lowest:g} and {highest:g}, but {prior} reaches from {low:g} to "
            f"{high:g}. Choose a prior within those bounds: 'Uniform' or 'TruncatedNormal' or, "
            "for an SD, 'HalfNormal', 'HalfStudentT', 'HalfCauchy', 'Exponential', 'Gamma', "
            "'InverseGamma' or 'LogNormal'."
        )


def _problem(prior: Prior, valid: list[str]) -> str | None:
    for name, number in prior.arguments.items():
        if name not in valid:
            return f"it has no argument {name!r}"
        if not isinstance(number, Real) or not math.isfinite(number):
            return f"{name} must be one finite number"
        if name in POSITIVE_ARGUMENTS and float(number) <= 0:
            return f"{name} must be positive"
    if prior.arguments.get("lower", -math.inf) >= prior.arguments.get("upper", math.inf):
        return "lower must be below upper"
    try:
        typical = constrain(prior, 0.0)[1]
    except FailedCheckError as error:
        return f"it needs {error}"
    except (TypeError, ValueError, NotImplementedError) as error:
        return str(error).rstrip(".")
    graph = _graph(prior.distribution, tuple(sorted(prior.arguments)))
    used = set(ancestors([graph.log_density]))
    if ignored := [name for name, variable in graph.arguments.items() if variable not in used]:
        return f"the other arguments leave no say to {listing(ignored)}"
    return "it has no density" if math.isnan(typical) else None  # type: ignore[arg-type]


@dataclass(frozen=True)
class Hyperparameter:
    """A scalar with a prior of its own; `guess` and `spread` only say where to start looking.

    Unless it `has_mean`, its prior's upper tail is too heavy for one.
    """

    name: str
    prior: Prior
    guess: float
    spread: float = 1.0
    has_mean: bool = True

    def start(self) -> tuple[float, float]:
        """An unconstrained starting point, and a step that is not too large there."""
        ends = unconstrain(self.prior, np.array([self.guess, self.guess + self.spread]))
        if not np.isfinite(ends[0]):
            return 0.0, 1.0
        return float(ends[0]), self.spread if ends[0] == self.guess else 1.0
