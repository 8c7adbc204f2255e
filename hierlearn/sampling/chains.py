"""Tells from a run's points, as chains by draws by coordinates, whether it met several modes."""

import numpy as np

from hierlearn.arrays import Array, spaced
from hierlearn.engine.program import Program

SEPARATION = 1.5  # the SD of the chains' means, over their own SDs
DRAWS_TO_WEIGH = 100
# In log probability. A mode's volume is known only roughly, and less well in more coordinates.
HOPELESS, HOPELESS_PER_COORDINATE = 20.0, 0.25


def serious_chains(density: Program, points: Array) -> Array:
    """The chains that are not stuck in a mode too low and narrow to hold any probability."""
    weights = [
        density(spaced(chain, DRAWS_TO_WEIGH))[:, 0].mean() + np.log(chain.std(axis=0) + 1e-9).sum()
        for chain in points
    ]
    margin = HOPELESS + HOPELESS_PER_COORDINATE * points.shape[2]
    return np.flatnonzero(~(np.array(weights) < max(weights) - margin))


def are_separated(points: Array) -> bool:
    """Whether the chains lie apart in some coordinate, or along a line between them."""
    half = points.shape[1] // 2
    # Lines that were found in the same draws would set any chains apart.
    means = points[:, :half].mean(axis=1)
    along = points[:, half:] @ (means - means.mean(axis=0)).T
    return _lie_apart(points) or _lie_apart(along)


def _lie_apart(points: Array) -> bool:
    within = np.mean([chain.std(axis=0) for chain in points], axis=0)
    return bool((points.mean(axis=1).std(axis=0) > SEPARATION * within).any())
