"""What the checks cost where the formula is right: `tox -e false-alarms -- [STUDIES]`.

Each study has an effect that is found in about two thirds of them, where power is easiest to lose.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed, parallel_config
from scipy import special

import hierlearn as hl
from tests.studies import crossed, skewed, varying

MOST_WARNED, MOST_POWER_LOST = 0.05, 0.06


def _trials(rng, people, trials):
    data = crossed(rng, people, trials)
    is_second = rng.random(len(data)) < 0.5
    return (
        data.assign(cond=np.where(is_second, "b", "a")),
        is_second,
        varying(rng, data, 0, subject=1),
    )


def within(rng):
    data, second, own = _trials(rng, 25, 100)
    y = own + 0.11 * second + skewed(rng, len(data))
    return hl.HierarchicalNormal("y ~ cond + (1|subject)"), data.assign(y=y)


def between(rng):
    data, _, own = _trials(rng, 48, 20)
    second = data.subject < 16
    data = data.assign(cond=np.where(second, "b", "a"), x=rng.normal(size=len(data)))
    y = own + 0.75 * second + 0.3 * data.x + rng.normal(size=len(data))
    return hl.HierarchicalNormal("y ~ cond + x + (1|subject)"), data.assign(y=y)


def two_groups(rng):
    second = np.arange(80) < 20
    data = pd.DataFrame({"cond": np.where(second, "b", "a"), "y": 0.65 * second + skewed(rng, 80)})
    return hl.HierarchicalNormal("y ~ cond"), data


def choices(rng):
    data, second, own = _trials(rng, 20, 60)
    y = rng.random(len(data)) < special.expit(0.7 * own + 0.33 * second)
    return hl.HierarchicalBinomial("y ~ cond + (1|subject)"), data.assign(y=y)


def successes(rng):
    second = np.arange(40) % 2
    k = rng.binomial(50, special.expit(0.23 * second))
    data = pd.DataFrame({"cond": np.where(second, "b", "a"), "n": 50, "k": k})
    return hl.HierarchicalBinomial("p(k, n) ~ cond"), data


def events(rng):
    data, second, own = _trials(rng, 20, 20)
    y = rng.poisson(np.exp(1 + 0.4 * own + 0.2 * second) * rng.gamma(4, 1 / 4, len(data)))
    return hl.HierarchicalCount("y ~ cond + (1|subject)"), data.assign(y=y)


def ratings(rng):
    data, second, own = _trials(rng, 20, 20)
    latent = 0.7 * own + 0.3 * second + rng.normal(size=len(data))
    y = 1 + (latent[:, None] > [-1.5, -0.8, 0, 0.8]).sum(axis=1)
    return hl.HierarchicalOrdinal("y ~ cond + (1|subject)"), data.assign(y=y)


DESIGNS = (within, between, two_groups, choices, successes, events, ratings)


def study(design, seed):
    rng = np.random.default_rng([DESIGNS.index(design), seed])
    model, data = design(rng)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.set_params(random_state=rng).fit(data).summary()
        default = hl.contrasts(model, "cond")
        written = hl.contrasts(model.set_params(as_written=True), "cond")
    return {
        "design": design.__name__,
        "warned": any(each.category is hl.ModelWarning for each in caught),
        "completed": bool(default.attrs["added"]),
        "power": default["lower"].iloc[0] > 0,
        "power_as_written": written["lower"].iloc[0] > 0,
    }


def main(count):
    jobs = (delayed(study)(design, seed) for design in DESIGNS for seed in range(count))
    shares = pd.DataFrame(Parallel()(jobs)).groupby("design", sort=False).mean()
    print(shares.round(3).to_string())
    lost = shares.power_as_written - shares.power
    return shares.warned.max() <= MOST_WARNED and lost.max() <= MOST_POWER_LOST


if __name__ == "__main__":
    with parallel_config(n_jobs=-1):
        sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else 200))
