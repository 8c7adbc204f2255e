"""Sorts draws into the separate modes that they lie in."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist

from hierlearn.arrays import Array, spaced
from hierlearn.forms.form import Form
from hierlearn.forms.target import Partition
from hierlearn.model.draws import Draws

SEPARATION = 5.0  # the distance between two chains, in their own SDs
FEW_COORDINATES, SEPARATION_OF_FEW = 50, 3.0  # there, weighing is quicker than seldom crossing
DRAWS_TO_COMPARE = 200
STRETCHES = 4  # to alternate between the halves, since a group may hold several chains
TELLING_GAP = 3.0  # SDs
# In log probability. A mode's volume is known only roughly, and less well in more coordinates.
HOPELESS, HOPELESS_PER_COORDINATE = 20.0, 0.25


def group_by_mode(
    form: Form, chains: Sequence[Draws], rng: np.random.Generator
) -> tuple[list[Draws], Partition | None]:
    """The draws of each mode that may hold probability and, for several, their partition."""
    points = [form.locate(chain.thinned(DRAWS_TO_COMPARE), rng) for chain in chains]
    serious = _serious(form, points)
    joint = {k: form.joint_points(points[k]) for k in serious}
    modes = separate(
        [*joint.values()], SEPARATION if form.size > FEW_COORDINATES else SEPARATION_OF_FEW
    )
    members = [serious[modes == mode] for mode in np.unique(modes)]
    members.sort(key=lambda each: each[0])
    draws = [Draws.joined([chains[k] for k in each]) for each in members]
    if len(members) == 1:
        return draws, None
    return draws, Partition.fit([np.vstack([joint[k] for k in each]) for each in members])


def by_nearest_mode(
    forms: Sequence[Form], chains: Sequence[Draws], rng: np.random.Generator
) -> list[Draws]:
    """The chains' draws, regrouped by the form whose mode is nearest."""
    first, draws = forms[0], Draws.joined(chains)
    points = first.joint_points(first.locate(draws, rng))
    peaks = np.array([form.joint_points(form.mode) for form in forms])
    sds = np.median(points.reshape(len(chains), -1, points.shape[1]).std(axis=1), axis=0) + 1e-150
    # Small differences between peaks are many, and only show where each climb stopped.
    gaps = np.ptp(peaks, axis=0) / sds
    telling = gaps >= min(TELLING_GAP, gaps.max())
    nearest = cdist((points / sds)[:, telling], (peaks / sds)[:, telling]).argmin(axis=1)
    return [draws[nearest == k] for k in range(len(forms))]


def _serious(form: Form, chains: Sequence[Array]) -> Array:
    """The chains that are not stuck in a mode too low and narrow to hold any probability."""
    weights = [
        form.density(spaced(chain, 100))[:, 0].mean() + np.log(chain.std(axis=0) + 1e-9).sum()
        for chain in chains
    ]
    margin = HOPELESS + HOPELESS_PER_COORDINATE * form.size
    return np.flatnonzero(~(np.array(weights) < max(weights) - margin))


def separate(chains: Sequence[Array], distance: float = SEPARATION) -> Array:
    """A label for each chain, shared by those that overlap."""
    if len(chains) == 1:
        return np.ones(1, dtype=int)
    tree = linkage([_distance(*pair) for pair in combinations(chains, 2)], "average")
    return np.asarray(fcluster(tree, distance, "distance"))


def _distance(first: Array, second: Array) -> float:
    """Along the line that half of their draws show. In the same draws it would part any two."""

    def halves(points: Array) -> tuple[Array, Array]:
        is_first = np.arange(len(points)) * STRETCHES // len(points) % 2 == 0
        return points[is_first], points[~is_first]

    (a, later_a), (b, later_b) = halves(first), halves(second)
    gaps = (a.mean(axis=0) - b.mean(axis=0)) / (a.var(axis=0) + b.var(axis=0) + 1e-150)
    along_a, along_b = later_a @ gaps, later_b @ gaps
    return float(
        abs(along_a.mean() - along_b.mean()) / ((along_a.std() + along_b.std()) / 2 + 1e-150)
    )
