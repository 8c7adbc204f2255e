"""Every operation that the engine accepts, against PyTensor in value and gradient."""

import itertools

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.distributions.dist_math import i0e
from scipy import special

from hierlearn.engine import lowering, scalar_ops
from hierlearn.engine import values as v
from hierlearn.engine.program import Program
from tests.helpers import SEED, UNCOMPILED

SIZES = [1e-300, 1e-30, 1e-8, 1e-3, 0.3, 0.9, 1.1, 2.5, 3, 7.7, 10, 20.5, 26, 40, 300, 1e8, 1e30]
POINTS = np.array([*SIZES, *np.negative(SIZES), 1e-310, 709.5, 1e300, -1e300, 0])
EDGES = np.array([np.inf, -np.inf, np.nan])
X, Y, Z = pt.dvectors("x", "y", "z")
GRAPHS = {
    **{
        name: getattr(pt, name)(X)
        for name in (
            "reciprocal neg sqr sqrt exp exp2 log log2 log10 log1p expm1 log1mexp softplus sigmoid "
            "sinh cosh tanh sin cos tan arctan gammaln erf erfc erfcx abs sign floor ceil "
            "trunc identity isinf isnan"
        ).split()
    },
    **{
        name: getattr(pt, name)(X, Y)
        for name in (
            "add mul sub true_div pow logaddexp maximum minimum second lt gt le ge eq neq"
        ).split()
    },
    **{f"x**{k}": X**k for k in (-10, -3, -2, -1, -0.5, 0, 0.5, 1, 2, 2.5, 7, 10, 11)},
    **{name: getattr(pt, name)(X > 1, Y > 1) for name in ("and_", "or_", "xor")},
    "i0e": i0e(X),
    "xlogy": pt.special.xlogy(X, Y),
    "xlog1py": pt.special.xlog1py(X, Y),
    "3**x": 3.0**X,
    "maximum with a number": pt.maximum(0.5, X) + pt.minimum(X, 2),
    "invert": ~(X > 1),
    "sum of truths": (X > 1) + (Y > 1),
    "to bool": X.astype(bool),
    "to int": pt.switch(abs(X) < 1e9, X, 0).astype(int),
    "clip": pt.clip(X, Y, Y + abs(Z)),
    "switch": pt.switch(X > 1, Y, Z),
}
# PyTensor's own derivative cancels to nothing in the tails of these, so closed forms stand in.
SLOPES = {
    "sigmoid": lambda x: special.expit(x) * special.expit(-x),
    "tanh": lambda x: np.cosh(x) ** -2.0,
    "erfcx": lambda x: np.where(
        x > 1e3, -(x**-2.0) / np.sqrt(np.pi), 2 * x * special.erfcx(x) - 2 / np.sqrt(np.pi)
    ),
    "i0e": lambda x: np.where(
        abs(x) > 1e3, -special.i0e(x) / (2 * x), special.i1e(x) - np.sign(x) * special.i0e(x)
    ),
}


def engine(graph, variables, columns):
    """Values and each input's derivative, lane by lane."""
    count = len(columns[0])
    source, point = v.inputs(count * len(columns)), np.concatenate(columns)
    givens = {x: [v.segment(source, i * count, count)] for i, x in enumerate(variables)}
    result = lowering.lower([graph], givens)[0].item()
    slopes = Program(source, v.total([(result, count)]), differentiable=True).gradient(point)[1]
    return Program(source, v.concatenate([result], count))(point), slopes.reshape(-1, count)


def test_the_sweep_has_every_operation():
    nodes = [x.owner for x in pytensor.graph.ancestors(GRAPHS.values()) if x.owner]
    swept = {type(getattr(node.op, "scalar_op", node.op)).__name__ for node in nodes}
    assert {*scalar_ops.ON_NUMBERS, *scalar_ops.ON_TRUTHS} <= swept


@pytest.mark.parametrize("name", GRAPHS)
@np.errstate(all="ignore")
def test_elementwise_values_and_gradients(name):
    graph = GRAPHS[name].astype(float)
    variables = [x for x in (X, Y, Z) if x in set(pytensor.graph.ancestors([graph]))]
    points = np.append(POINTS, EDGES)[:: 3 if len(variables) == 3 else 1]
    if len(variables) > 1 or "**-" in name:  # a reciprocal of a subnormal number overflows
        points = points[points != 1e-310]
    if name == "gammaln":  # SciPy's is wrong at these two
        points = points[(points != 1e-310) & (points != -np.inf)]
    columns = list(np.array(list(itertools.product(points, repeat=len(variables)))).T)
    gradients = pytensor.grad(graph.sum(), variables, disconnected_inputs="ignore")
    expected, *slopes = pytensor.function(variables, [graph, *gradients], mode=UNCOMPILED)(*columns)
    if name == "logaddexp":  # PyTensor's rounds the smaller term away
        expected = np.logaddexp(*columns)
    found, found_slopes = engine(graph, variables, columns)
    np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-300)
    slopes = [SLOPES[name](columns[0])] if name in SLOPES else slopes
    smooth = np.isfinite([expected, *slopes, *columns]).all(axis=0)
    smooth &= np.all([(abs(x) > 1e-100) & (abs(x) < 1e100) for x in columns], axis=0)
    if name in ("maximum", "minimum", "clip"):  # at a tie, either side's derivative will do
        smooth &= (columns[0] != columns[1]) & (columns[0] != columns[1] + abs(columns[-1]))
    assert smooth.sum() >= 8
    for ours, theirs in zip(found_slopes, slopes, strict=True):
        np.testing.assert_allclose(ours[smooth], theirs[smooth], rtol=2e-7, atol=1e-300)


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        (pt.log(pt.sigmoid(X)), special.log_expit),
        (pt.log1p(-pt.sigmoid(X)), lambda x: special.log_expit(-x)),
        (pt.log(1 - pt.sigmoid(X)), lambda x: special.log_expit(-x)),
        (pt.log(3 + pt.exp(X)), lambda x: np.logaddexp(np.log(3), x)),
        (pt.log(pt.exp(X) / 2), lambda x: x - np.log(2)),
        (pt.log(pt.erfc(X) / 2), lambda x: special.log_ndtr(-x * np.sqrt(2))),
        (pt.log(0.5 + 0.5 * pt.erf(X)), lambda x: special.log_ndtr(x * np.sqrt(2))),
        (
            pm.logp(pm.Normal.dist(0, X), 0.0),
            lambda x: np.where(x > 0, -np.log(abs(x) * np.sqrt(2 * np.pi)), -np.inf),
        ),
    ],
)
def test_logs_stay_exact_where_what_is_under_them_would_round(graph, expected):
    points = np.array([-1e4, -600, -40, -1, 0.5, 40, 600])
    np.testing.assert_allclose(engine(graph, [X], [points])[0], expected(points), 1e-11, 1e-15)


SHAPED = {
    "reshape": X.reshape((2, 3)).T.ravel(),
    "shape": X / X.shape[0] + pt.arange(X.shape[0]) + X.mean() + X.var(),
    "broadcast": pt.broadcast_to(X[:2], (3, 2)) + pt.zeros((3, 1)) + pt.ones_like(X[:2]),
    "slices": pt.concatenate([X[::-2], X[[4, 0, 0]], X[np.arange(6) > 3]]),
    "set and increment": X[1:3].set(X[0] ** 2)[[0, 0, 5]].inc(X[3:]),
    "stack, tile, repeat": pt.stack([pt.tile(X, 2), pt.repeat(X, 2)]),
    "join and split": pt.join_dims(pt.split_dims(X, (2, 3), axis=0).T, 0, 2),
    "specify": pt.specify_shape(X, (6,)),
    "dot": pt.outer(X, X[:2]) @ X[2:4] + X @ X,
    "running": pt.cumsum(X) + pt.cumprod(X) + pt.diff(X).sum(),
    "like terms": (2 * X - pt.exp(X[0]) + np.arange(6)).sum() - pt.cumsum((X + X[1]) - (X[1] - X)),
    "cancelling terms": pt.cumsum(X[::-1] - X).sum() + (X - X[::-1]).sum() - (3 - X[2] - X).sum(),
    "reductions": pt.stack([X.max(), X.min(), X.prod(), X[:0].sum(), (X > 0).sum(), (X > 0).any()]),
    "softmax": pt.special.softmax(X.reshape((2, 3)) * 300, axis=-1),
    "log softmax": pt.special.log_softmax(X * 300, axis=0),
    "logsumexp": pt.logsumexp(X.reshape((2, 3)) * 300, axis=0),
    "three logs": pt.logaddexp(X, 2 * X, X[::-1]),
    "categorical": pm.logp(pm.Categorical.dist(logit_p=X), 2),
    "ordered": pm.logp(pm.OrderedLogistic.dist(X[0], pt.cumsum(X[1:] ** 2)), 1),
}


@pytest.mark.parametrize("name", SHAPED)
def test_operations_on_whole_tensors(name):
    rng, flat = np.random.default_rng(SEED), SHAPED[name].ravel()
    graph, point = (flat * pt.cos(pt.arange(flat.shape[0]))).sum(), rng.normal(size=6)
    expected = pytensor.function([X], [graph, pytensor.grad(graph, X)], mode=UNCOMPILED)(point)
    source = v.inputs(6)
    lowered = lowering.lower([graph], {X: [v.take(source, i) for i in range(6)]})[0].item()
    found = Program(source, v.total([(lowered, 1)]), differentiable=True).gradient(point)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-11)
