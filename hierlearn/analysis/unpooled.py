"""What each group's own rows say about its effects, with no help from the other groups."""

import numpy as np

from hierlearn.arrays import Array
from hierlearn.engine.program import Program
from hierlearn.engine.values import assemble, data, inputs, total
from hierlearn.forms.likelihood import Likelihood
from hierlearn.forms.optimisation import Smoothed, find_mode
from hierlearn.sampling.posterior import Posterior

# In group SDs. It keeps a group at ceiling finite, and barely moves any other.
VAGUE_SD = 100.0


def unpooled_effects(posterior: Posterior, number: int) -> Array:
    """A group term's likeliest effects (columns by levels), all else at its posterior mean."""
    model, mean = posterior.model, posterior.draws.mean()
    effects = model.effects[number]
    places, others = effects.positions.ravel(), mean.working_effects(model)[:, 0]
    spreads = np.repeat(others[effects.positions].std(axis=1), effects.positions.shape[1])
    floor = effects.predictor.parameter.priors.unit / effects.sizes
    spreads = np.maximum(spreads, 0.1 * np.repeat(floor, effects.positions.shape[1]))
    others[places] = 0
    point = inputs(len(places))
    terms = Likelihood(model).terms(
        {name: float(value[0]) for name, value in mean.scalars.items()},
        data(mean.coordinates(model)),
        assemble(len(others), [(places, point * data(spreads))]) + data(others),
    )
    terms.append((point * point * (-0.5 / VAGUE_SD**2), point.size))
    density = Smoothed(Program(point, total(terms), differentiable=True), np.zeros((1, point.size)))
    found = find_mode(density, np.zeros(point.size), np.ones(1), tolerance=1e-5) * spreads
    factor = model.rescaled(mean.coefficients).get(effects.predictor.name, 1.0)
    return np.asarray(effects.basis @ found.reshape(effects.positions.shape) * factor)
