"""The engine against SciPy, finite differences and PyTensor itself."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import sparse, special, stats

from hierlearn.engine import lowering
from hierlearn.engine import values as v
from hierlearn.engine.program import Program
from hierlearn.family import log_ndtr, log_ndtr_between
from tests.helpers import SEED, UNCOMPILED, jacobian


def elementwise(op, *columns):
    count = len(columns[0])
    x = v.inputs(count * len(columns))
    result = v.apply(op, *(v.segment(x, i * count, count) for i in range(len(columns))))
    values = Program(x, v.concatenate([result], count))(np.concatenate(columns))
    summed = Program(x, v.total([(result, count)]), differentiable=True)
    return values, summed.gradient(np.concatenate(columns))[1].reshape(-1, count)


@pytest.mark.parametrize(
    ("op", "reference", "slope", "points"),
    [
        ("exp", np.exp, np.exp, np.linspace(-700, 700, 5001)),
        ("log", np.log, np.reciprocal, np.geomspace(1e-300, 1e300, 5001)),
        ("log", np.log, np.reciprocal, 1 + np.linspace(-1e-6, 1e-6, 100)),
        ("gammaln", special.gammaln, special.digamma, np.geomspace(3, 1e6, 500)),
        ("ndtr", special.ndtr, stats.norm.pdf, np.linspace(-37, 37, 9000)),
        (
            "log_ndtr",
            special.log_ndtr,
            lambda x: np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2)),
            np.concatenate([-np.geomspace(1e-3, 1e8, 2000), np.linspace(-6, 37, 9000)]),
        ),
    ],
)
def test_special_functions_keep_their_relative_precision(op, reference, slope, points):
    values, (slopes,) = elementwise(op, points)
    np.testing.assert_allclose(values, reference(points), rtol=1e-11)
    np.testing.assert_allclose(slopes, slope(points), rtol=1e-11)


def test_special_functions_at_the_edges():
    edges = np.array([-np.inf, np.inf, np.nan, 0.0])
    np.testing.assert_array_equal(elementwise("exp", edges)[0], [0, np.inf, np.nan, 1])
    np.testing.assert_array_equal(elementwise("log", edges)[0], [np.nan, np.inf, np.nan, -np.inf])
    np.testing.assert_allclose(elementwise("ndtr", edges)[0], [0, 1, np.nan, 0.5], rtol=1e-13)
    logs = elementwise("log_ndtr", edges)[0]
    np.testing.assert_allclose(logs, [-np.inf, 0, np.nan, np.log(0.5)], rtol=1e-13)
    doubled = elementwise("logaddexp", edges, edges)[0]
    np.testing.assert_allclose(doubled, edges + np.log(2), rtol=1e-15)


def test_normal_mass_between_two_points_is_exact_in_both_tails():
    rng = np.random.default_rng(SEED)
    lower = rng.normal(size=3000) * rng.choice([1, 10, 300], 3000)
    upper = lower + rng.uniform(0.01, 5, 3000)
    middle = (lower + upper) / 2
    expected = stats.norm.logpdf(middle) - stats.truncnorm.logpdf(middle, lower, upper)
    values, slopes = elementwise("log_ndtr_between", lower, upper)
    np.testing.assert_allclose(values, expected, rtol=1e-11, atol=1e-12)
    densities = np.exp(stats.norm.logpdf([lower, upper]) - expected)
    np.testing.assert_allclose(slopes, densities * [[-1], [1]], rtol=1e-8, atol=1e-300)


@pytest.mark.parametrize("case", range(30))
def test_random_programs_match_numpy_in_value_and_gradient(case):
    rng = np.random.default_rng([SEED, case])
    point = rng.normal(size=5)
    source = v.inputs(5)
    pool = [(source, lambda x: x)]
    for _ in range(25):
        a, f = pool[rng.integers(len(pool))]
        b, g = [pair for pair in pool if pair[0].size in (1, a.size)][-1]
        size = int(rng.choice([1, 3, 5, 700]))
        index, places = rng.integers(a.size, size=size), rng.integers(size, size=a.size)
        matrix, numbers = rng.normal(size=(size, a.size)) / a.size, rng.normal(size=a.size)
        options = [
            (a * b - 0.5 * a, lambda x, f=f, g=g: f(x) * g(x) - 0.5 * f(x)),
            (a / (1.0 + b * b), lambda x, f=f, g=g: f(x) / (1 + g(x) ** 2)),
            (v.apply("logaddexp", a, -b), lambda x, f=f, g=g: np.logaddexp(f(x), -g(x))),
            (a * v.data(numbers) + b, lambda x, f=f, g=g, n=numbers: f(x) * n + g(x)),
            (v.concatenate([v.take(a, index)], size), lambda x, f=f, i=index: f(x)[i]),
            (v.take(a, index) + 1.0, lambda x, f=f, i=index: f(x)[i] + 1),
            (v.product(matrix, a), lambda x, f=f, m=matrix: m @ f(x)),
            (
                v.assemble(size, [(places, a)]) / a.size,
                lambda x, f=f, p=places, s=size: np.bincount(p, f(x), s) / len(p),
            ),
        ]
        value, function = options[rng.integers(len(options))]
        if value.size == len(function(point)) and np.abs(function(point)).max() < 20:
            cache = {}
            pool.append(
                (
                    value,
                    lambda x, f=function, c=cache: (
                        c[k] if (k := x.tobytes()) in c else c.setdefault(k, f(x))
                    ),
                )
            )

    def expected(x):
        return sum(function(x).mean() for _, function in pool)

    terms = [(value / value.size, value.size) for value, _ in pool]
    value, gradient = Program(source, v.total(terms), differentiable=True).gradient(point)
    assert value == pytest.approx(expected(point), rel=1e-10)
    np.testing.assert_allclose(gradient, jacobian(expected, point, 1e-6), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("size", "given"), [(1, 1), (5, 2), (7, 1), (8, 1), (7, 3), (19, 2)])
def test_gaussian_integral_matches_dense_algebra(size, given):
    rng, order = np.random.default_rng(SEED), size + given
    root, lower = rng.normal(size=(3 * order, order)), np.tril_indices(order)
    point, packed = np.concatenate([(root.T @ root)[lower], rng.normal(size=given)]), len(lower[0])

    def expected(x):
        matrix = np.zeros((order, order))
        matrix[lower] = x[:packed]
        matrix += np.tril(matrix, -1).T
        inner = matrix[:size, :size]
        mean = -np.linalg.solve(inner, matrix[:size, size:] @ x[packed:])
        whole = np.append(mean, x[packed:])
        return -(np.linalg.slogdet(inner)[1] + whole @ matrix @ whole) / 2, mean, inner

    x = v.inputs(len(point) + size)
    arguments = (v.segment(x, 0, packed), order, [v.take(x, packed + k) for k in range(given)])
    program = Program(x, v.total([(v.gaussian_integral(*arguments)[0], 1)]), differentiable=True)
    value, gradient = program.gradient(np.pad(point, (0, size)))
    assert value == pytest.approx(expected(point)[0])
    slopes = jacobian(lambda x: expected(x)[0], point)
    np.testing.assert_allclose(gradient[: len(point)], slopes, atol=1e-7)
    drawn = v.gaussian_integral(*arguments, v.segment(x, len(point), size))[1]
    shocks = np.hstack([np.tile(point, (size, 1)), np.eye(size)])
    moves = Program(x, v.concatenate([drawn], size))(shocks) - expected(point)[1]
    np.testing.assert_allclose(moves.T @ moves, np.linalg.inv(expected(point)[2]), atol=1e-12)


@pytest.mark.parametrize("lanes", [1, 2, 7, 8, 9, 17, 499, 1001])
def test_what_lies_past_the_end_of_a_vector_never_counts(lanes):
    """Loops read whole packs. Here the rest of each is the log of a negative number."""
    rng = np.random.default_rng(SEED)
    matrix, point = rng.normal(size=(5, lanes)), rng.uniform(1, 2, lanes)
    x = v.inputs(lanes + 16)
    logs = v.apply("log", v.segment(x, 3, lanes))
    mixed = v.product(matrix, logs)
    back = v.product(matrix.T, mixed)
    program = Program(x, v.total([(logs, lanes), (back * logs, lanes)]), differentiable=True)
    value, gradient = program.gradient(np.pad(point, (3, 13), constant_values=-1))
    moved = matrix @ np.log(point)
    assert value == pytest.approx(np.log(point).sum() + moved @ moved)
    np.testing.assert_allclose(gradient, np.pad((1 + 2 * moved @ matrix) / point, (3, 13)))


def test_every_length_of_a_last_block_of_lanes():
    points = np.random.default_rng(SEED).normal(size=1100)
    for lanes in range(1, len(points)):
        x, point = v.inputs(lanes), points[:lanes]
        scaled = v.apply("exp", x) * v.data(point)
        value, gradient = Program(x, v.total([(scaled, lanes)]), differentiable=True).gradient(
            point
        )
        np.testing.assert_allclose(gradient, np.exp(point) * point)
        assert value == pytest.approx(gradient.sum())


@pytest.mark.parametrize("size", [1, 11])
def test_a_program_can_be_part_of_another(size):
    x, y, point = v.inputs(size), v.inputs(size), np.linspace(0.5, 1, size)
    inner = Program(x, v.total([(x**3, size)], (x, size)), differentiable=True)
    terms = [(inner.of(y) * inner.of(v.apply("log", y)), 1), (inner.of(2.0), 1)]
    outer = Program(y, v.total(terms), differentiable=True)

    def expected(z):
        return (z**3).sum() * (np.log(z) ** 3).sum() + 8 * size

    assert outer(point)[0] == outer.gradient(point)[0] == pytest.approx(expected(point))
    np.testing.assert_allclose(outer.gradient(point)[1], jacobian(expected, point), rtol=1e-7)


@pytest.mark.parametrize("kind", [np.asarray, sparse.coo_array])
def test_a_vector_of_mostly_zeros_gives_the_same_in_parts(kind):
    matrix, x = np.random.default_rng(SEED).normal(size=(4, 30)), v.inputs(3)
    few = v.assemble(30, [([4, 9, 4], x), ([20, 21], 2.0), ([0], v.take(x, 1))])
    results = Program(x, v.concatenate([v.product(kind(matrix), few), few], [4, 30]))([1, 2, 3])
    whole = np.bincount([4, 9, 4, 20, 21, 0], [1, 2, 3, 2, 2, 2], 30)
    np.testing.assert_allclose(results, np.append(matrix @ whole, whole))


@pytest.mark.parametrize("size", [2, 9, 40])
def test_a_climb_follows_a_curved_valley_to_its_peak(size):
    x = v.inputs(size)
    first, second = v.segment(x, 0, size - 1), v.segment(x, 1, size - 1)
    rosenbrock = 100 * (second - first**2) ** 2 + (1 - first) ** 2
    program = Program(x, v.total([(-rosenbrock, size - 1)]), differentiable=True)
    peak = program.climb(np.zeros(size), np.zeros((1, size)), np.ones(size), 1e-7, 1000)
    np.testing.assert_allclose(peak, 1, atol=1e-5)


def test_a_climb_averages_its_offsets_and_backs_off_from_walls():
    x, offsets = v.inputs(3), np.array([[0.1, 0.2, 5.0], [-0.1, -0.2, 0.0]])
    program = Program(x, v.total([(v.apply("log", x) - 4 * x, 3)]), differentiable=True)
    peak = program.climb(np.array([9.0, 0.21, 3.0]), offsets, np.array([50.0, 1, 0]), 1e-6, 100)
    np.testing.assert_allclose(peak, [*(1 + np.hypot(1, 8 * offsets[0, :2])) / 8, 3], rtol=1e-5)


def test_lowered_graph_matches_pytensor_and_ignores_the_untaken_branch():
    x = pt.dvector()
    parts = [
        pt.switch(x > 0, pt.log(abs(x)), pt.erf(x)) + pt.sigmoid(x) ** 3 + pt.log1mexp(-(x**2)),
        pt.cumsum(pt.softplus(x))[1:] * pt.maximum(x, 0.3)[:-1],
        log_ndtr(5 * x) + log_ndtr_between(x, x + 2) + pt.expm1(x) + pt.log1p(pt.erfcx(x)),
    ]
    graph = pt.logsumexp(pt.concatenate(parts)) + pt.concatenate(parts).sum()
    point = np.array([-1.3, 0.2, 0.9, 2.0])
    expected = pytensor.function([x], [graph, pytensor.grad(graph, x)], mode=UNCOMPILED)(point)
    source = v.inputs(4)
    lowered = lowering.lower([graph], {x: [v.take(source, i) for i in range(4)]})[0].item()
    guarded = v.apply("select", v.apply("less", 0.0, source), source**0.5 - source**0.5, 0.0)
    found = Program(source, v.total([(lowered, 1), (guarded, 4)]), differentiable=True).gradient(
        point
    )
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9)


def test_a_position_out_of_range_and_an_unknown_operation_are_refused():
    with pytest.raises(IndexError):
        v.take(v.inputs(3), [0, 3])
    x = pt.dscalar()
    with pytest.raises(NotImplementedError, match=r"(?i)betainc"):
        lowering.lower([pt.betainc(2, 3, x)], {x: v.inputs(1)})
    assert lowering.lower([pt.betainc(2, 1, x)], {x: 0.5})[0].item() == pytest.approx(0.25)
    with pytest.raises(NotImplementedError, match=r"Subtensor.*varies"):
        lowering.lower([pt.arange(3)[x.astype(int)]], {x: v.inputs(1)})


@pytest.mark.parametrize("shape", [(40, 301), (301, 40)])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_a_product_skips_zeros_in_value_and_gradient(shape, kind):
    rng = np.random.default_rng(SEED)
    matrix, point = rng.normal(size=shape) * (rng.random(shape) < 0.03), rng.normal(size=shape[1])
    image = v.product(kind(matrix), source := v.inputs(shape[1]))
    program = Program(source, v.total([(image * image, shape[0])]), differentiable=True)
    value, gradient = program.gradient(point)
    assert value == pytest.approx(np.sum((matrix @ point) ** 2))
    np.testing.assert_allclose(gradient, 2 * matrix.T @ matrix @ point, atol=1e-12)
    assert program.cost < matrix.size / 4
