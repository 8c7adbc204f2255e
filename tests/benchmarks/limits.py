"""Each limit can be reached: `tox -e limits -- [NAME ...]`.

Just under it a short call runs within 8 GB, and just past it the refusal is immediate.
"""

import resource
import subprocess
import sys
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd

import hierlearn as hl
from hierlearn import limits

MOST_GIGABYTES, SECONDS_TO_REFUSE = 8, 10
SHORT = {"draws": 10, "tune": 10, "chains": 1, "target_accept": 0.8, "random_state": 0}


def numbers(rows, columns=1):
    values = np.random.default_rng(0).normal(size=(rows, columns + 1))
    return pd.DataFrame(values, columns=["y", *(f"x{i}" for i in range(columns))])


def fit(formula, data, kind=hl.HierarchicalNormal, **options):
    return partial(kind(formula, **SHORT | options).fit, data)


def formula_length(past):
    name = "x" * (limits.FORMULA_LENGTH - len("y ~ ") + past)
    return fit(f"y ~ {name}", numbers(50).rename(columns={"x0": name}))


def nesting(past):
    depth = limits.FORMULA_NESTING - 1 + past
    return fit(f"y ~ {'(' * depth}x0{')' * depth}", numbers(50))


def operators(past):
    return fit(f"y ~ I(x0{' * 1' * (3 * limits.FORMULA_NESTING - 1 + past)})", numbers(50))


def statement(past):
    model = fit("y ~ x0", numbers(50))()
    return partial(hl.probability, model, f"-x0{' + x0' * (198 + past)} > 0")


def fixed_numbers(past):
    return fit("y ~ .", numbers(500, limits.DEFAULT_TERMS + past))


def fixed_levels(past):
    return fit("y ~ C(a)", numbers(6000).assign(a=np.arange(6000) % (limits.FIXED_COLUMNS + past)))


def group_columns(past):
    data = numbers(1500).assign(
        g=np.arange(1500) // 75, a=np.arange(1500) % (limits.GROUP_COLUMNS + past)
    )
    return fit("y ~ 1 + (C(a)|g)", data)


def cells(past, kind=hl.HierarchicalNormal):
    rows = limits.DESIGN_CELLS // 100 + past
    data = numbers(rows).assign(a=np.arange(rows) % 99, g=np.arange(rows) % 50)
    if kind is hl.HierarchicalBinomial:
        data["y"] = data.y > 0
    return fit("y ~ x0 + C(a) + (1|g)", data, kind)


def binomial_cells(past):
    return cells(past, hl.HierarchicalBinomial)


def stored_numbers(past):
    data = numbers(20_000).assign(g=np.arange(20_000) // 2, y=lambda t: t.y > 0)
    draws = limits.STORED_NUMBERS // 10_002 // 2 - 20 + past
    options = {"draws": draws, "tune": 20, "chains": 2}
    return fit("y ~ 1 + (1|g)", data, hl.HierarchicalBinomial, **options)


def degree(past):
    return fit(f"y ~ poly(x0, {20 + past})", numbers(2000))


def spline_columns(past):
    return fit(f"y ~ bs(x0, df={200 + past})", numbers(2000))


def series_length(past):
    data = hl.datasets.make_learning(3, 1, limits.SERIES_LENGTH + past, rate=0.01, random_state=0)
    return fit("log(rt) ~ 1", data, hl.EstesLearning, series="subject")


def ratings(past):
    data = hl.datasets.make_recognition(4, 2000, n_ratings=limits.RATINGS + past, random_state=0)
    return fit("rating ~ 1 + (1|subject)", data, hl.DualProcessRecognition)


def grid(past):
    data = numbers(3000).assign(a=np.arange(3000) % 100, b=np.arange(3000) // 7 % (100 + past))
    return partial(hl.means, fit("y ~ C(a) + C(b)", data, draws=1000, chains=4)(), ["a", "b"])


def conditions(past):
    data = numbers(3000).assign(a=np.arange(3000) % (100 + past))
    return partial(hl.contrasts, fit("y ~ C(a)", data, draws=1000, chains=4)(), "a")


def spelled_out(past):
    data = pd.DataFrame({"studied": [0, 0, 1, 1], "rating": [1, 2, 1, 2], "n": [4, 1, 1, 4]})
    options = {"subject": None, "count": "n", "process": "equal_variance"}
    model = fit("rating ~ 1", data, hl.DualProcessRecognition, **options)()
    return partial(hl.simulate, model, data.assign(n=limits.SPELLED_OUT_TRIALS // 4 + past))


CASES = {
    own.__name__: own
    for own in (
        *(formula_length, nesting, operators, statement, degree, spline_columns, ratings, grid),
        *(conditions, spelled_out, group_columns, series_length, fixed_levels, cells),
        *(binomial_cells, stored_numbers, fixed_numbers),
    )
}


def measure(name):
    warnings.simplefilter("ignore")
    call, start, refusal = CASES[name](1), time.process_time(), np.inf
    try:
        call()
    except hl.HierlearnError:
        refusal = time.process_time() - start
    call, start = CASES[name](0), time.process_time()
    call()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    seconds = time.process_time() - start
    print(f"{name}: {seconds:.0f} CPU-s and {peak:.1f} GB; refused in {refusal:.2f} s")
    return peak < MOST_GIGABYTES and refusal < SECONDS_TO_REFUSE


if __name__ == "__main__":
    if len(sys.argv) == 2:
        sys.exit(not measure(sys.argv[1]))
    each = (
        subprocess.call([sys.executable, "-m", __spec__.name, own]) for own in sys.argv[1:] or CASES
    )
    sys.exit(any(list(each)))
