"""Simulated studies. Each frame's `attrs["parameters"]` holds the truth, named as in a summary.

They play out each trial as the theory describes it, apart from the estimators' likelihoods,
so that recovering their parameters is a test of those.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtr, ndtri

from hierlearn.arrays import Array
from hierlearn.errors import HierlearnError, check_choice


class _Study:
    """Every subject with every item."""

    def __init__(self, n_subjects: int, n_items: int, random_state: Any) -> None:
        self.rng = np.random.default_rng(random_state)
        subject, item = np.divmod(np.arange(n_subjects * n_items), n_items)
        self.ids = {"subject": subject, "item": item}
        self.truth: dict[str, float] = {}

    def predictor(self, prefix: str, mean: float, **sds: float) -> Array:
        self.truth[f"{prefix}Intercept"] = float(mean)
        values = np.full(len(self.ids["item"]), float(mean))
        for group, sd in sds.items():
            self.truth[f"{prefix}sd(Intercept|{group})"] = sd
            values += self.rng.normal(0, sd, self.ids[group].max() + 1)[self.ids[group]]
        return values

    def frame(self, repeats: int = 1, **columns: Any) -> pd.DataFrame:
        frame = pd.DataFrame({k: np.repeat(v + 1, repeats) for k, v in self.ids.items()} | columns)
        frame.attrs["parameters"] = self.truth
        return frame


def make_recognition(
    n_subjects: int = 30,
    n_items: int = 120,
    *,
    process: str = "dual",
    familiarity: float = 1.0,
    recollection: float = 0.3,
    old_sd: float = 1.4,
    subject_sd: float = 0.4,
    item_sd: float = 0.3,
    n_ratings: int = 6,
    random_state: Any = None,
) -> pd.DataFrame:
    """Simulate ratings of items, of which each person studied a random half.

    Parameters
    ----------
    n_subjects : int, default 30
        The number of people.
    n_items : int, default 120
        The number of items. Everyone rates them all.
    process : {"dual", "unequal_variance", "equal_variance"}, default "dual"
        The model of studied items, as in `DualProcessRecognition`.
    familiarity : float, default 1.0
        d' of a typical person and item.
    recollection : float, default 0.3
        Their probability of recollection. Only for "dual".
    old_sd : float, default 1.4
        The SD of a studied item's strength. Only for "unequal_variance".
    subject_sd : float, default 0.4
        The SD of people's effects on new strength, old strength and probit recollection.
    item_sd : float, default 0.3
        The same for items.
    n_ratings : int, default 6
        The length of the scale.
    random_state : int or Generator, optional
        An integer gives the same data every time.

    Returns
    -------
    DataFrame of shape (n_subjects * n_items, 4)
        `subject`, `item`, `studied` (boolean) and `rating` (from 1, sure new).
        ``attrs["parameters"]`` holds the true values, named as in a summary.

    Examples
    --------
    >>> import hierlearn as hl
    >>> hl.datasets.make_recognition(4, 10, random_state=0).shape
    (40, 4)
    """
    check_choice("process", process, ("dual", "unequal_variance", "equal_variance"))
    study = _Study(n_subjects, n_items, random_state)
    rng, sds = study.rng, {"subject": subject_sd, "item": item_sd}
    studied = rng.permuted(np.tile(np.arange(n_items) % 2, (n_subjects, 1)), axis=1).ravel() == 1
    new, old = (
        study.predictor("new.", -0.6, **sds),
        study.predictor("old.", familiarity - 0.6, **sds),
    )
    spread = (
        np.exp(study.predictor("old_sd.", np.log(old_sd))) if process == "unequal_variance" else 1
    )
    strength = np.where(studied, rng.normal(old, spread), rng.normal(new))
    if process == "dual":
        chance = ndtr(study.predictor("recollection.", ndtri(recollection), **sds))
        strength[studied & (rng.random(len(chance)) < chance)] = np.inf
    gap, gap_sd, anchor = float(np.log(3.6 / n_ratings)), 0.25, n_ratings // 2
    for k in (k for k in range(1, n_ratings) if k != anchor):
        study.truth |= {f"gap[{k}]": gap, f"sd(gap[{k}]|subject)": gap_sd}
    widths = np.exp(rng.normal(gap, gap_sd, (n_subjects, n_ratings - 2)))
    criteria = np.pad(widths.cumsum(axis=1), ((0, 0), (1, 0)))
    criteria -= criteria[:, [anchor - 1]]
    rating = 1 + (strength[:, None] > criteria[study.ids["subject"]]).sum(axis=1)
    return study.frame(studied=studied, rating=rating)


def make_learning(
    n_subjects: int = 20,
    n_items: int = 6,
    n_trials: int = 20,
    *,
    curve: str = "all_at_once",
    response: str = "rt",
    rate: float = 0.15,
    subject_sd: float = 0.15,
    rate_sd: float = 0.0,
    sigma: float = 0.25,
    random_state: Any = None,
) -> pd.DataFrame:
    """Simulate learning series, one for each subject and item.

    Parameters
    ----------
    n_subjects : int, default 20
        The number of people.
    n_items : int, default 6
        The number of items that each learns.
    n_trials : int, default 20
        The length of each series.
    curve : {"all_at_once", "exponential", "power"}, default "all_at_once"
        The shape of each series, as in `EstesLearning`.
    response : {"rt", "correct"}, default "rt"
        Times that fall from 2,000 to 800 ms, or accuracy that rises from 0.2 to 0.95.
    rate : float, default 0.15
        The learning rate of a typical series, between 0 and 1.
    subject_sd : float, default 0.15
        The SD across people of both levels, on the log or logit scale.
    rate_sd : float, default 0.0
        The SD across series of the logit rate.
    sigma : float, default 0.25
        The residual SD of log times.
    random_state : int or Generator, optional
        An integer gives the same data every time.

    Returns
    -------
    DataFrame of shape (n_subjects * n_items * n_trials, 4)
        `subject`, `item`, `trial` (from 1), and `rt` or `correct`.
        ``attrs["parameters"]`` holds the true values, named as in a summary.

    Examples
    --------
    >>> import hierlearn as hl
    >>> data = hl.datasets.make_learning(4, 2, random_state=0)
    >>> data.shape, data.attrs["parameters"]["sigma"]
    ((160, 4), 0.25)
    """
    check_choice("curve", curve, ("all_at_once", "exponential", "power"))
    check_choice("response", response, ("rt", "correct"))
    if not 0 < rate < 1:
        raise HierlearnError(f"rate must lie between 0 and 1, such as 0.15, not {rate!r}.")
    study = _Study(n_subjects, n_items, random_state)
    rng, trial = study.rng, np.arange(1, n_trials + 1)
    levels = np.log([2000, 800]) if response == "rt" else logit([0.2, 0.95])
    start, end = (
        study.predictor(prefix, level, subject=subject_sd)[:, None]
        for prefix, level in zip(("start.", "end."), levels, strict=True)
    )
    chance = expit(rng.normal(study.predictor("rate.", logit(rate)), rate_sd))[:, None]
    study.truth["rate.sd(Intercept|subject:item)"] = rate_sd
    if curve == "all_at_once":
        unlearned = 1.0 * (trial <= rng.geometric(chance))
    else:
        unlearned = (1 - chance) ** (trial - 1 if curve == "exponential" else np.log2(trial))
    if response == "rt":
        study.truth["sigma"] = sigma
        values = np.exp(rng.normal(end + (start - end) * unlearned, sigma))
    else:
        values = rng.binomial(1, expit(end) + (expit(start) - expit(end)) * unlearned)
    return study.frame(n_trials, trial=np.tile(trial, len(start)), **{response: values.ravel()})


def make_priming(
    n_subjects: int = 30,
    n_trials: int = 100,
    *,
    durations: Sequence[float] = (17, 33, 50),
    abilities: Sequence[float] = (-0.4, 0.1, 0.7),
    subject_sd: float = 0.4,
    subliminal_priming: float = 0.0,
    visible_priming: float = 120.0,
    random_state: Any = None,
) -> pd.DataFrame:
    """Simulate a masked-priming study with two tasks.

    In the task "prime" people identify the prime, and are at chance (1/2) when their ability is
    at most 0. In "target" a congruent prime speeds their response.

    Parameters
    ----------
    n_subjects : int, default 30
        The number of people.
    n_trials : int, default 100
        Trials of each task for each person and duration.
    durations : sequence of float, default (17, 33, 50)
        The primes' durations in ms.
    abilities : sequence of float, default (-0.4, 0.1, 0.7)
        A typical person's ability at each duration, on the probit scale.
    subject_sd : float, default 0.4
        The SD of ability across people.
    subliminal_priming : float, default 0.0
        The priming in ms that does not depend on ability.
    visible_priming : float, default 120.0
        The further priming in ms for each unit of ability above 0.
    random_state : int or Generator, optional
        An integer gives the same data every time.

    Returns
    -------
    DataFrame of shape (2 * n_subjects * n_trials * len(durations), 7)
        `subject`, `duration`, `task`, `congruent`, `correct`, `rt`, and whether the cell is truly
        `at_chance`. ``attrs["parameters"]`` holds the true values, named as in a summary.

    Examples
    --------
    >>> import hierlearn as hl
    >>> hl.datasets.make_priming(4, 10, random_state=0).shape
    (240, 7)
    """
    if len(abilities) != len(durations):
        raise HierlearnError(
            f"abilities needs one value for each of the {len(durations)} durations, "
            f"but has {len(abilities)}."
        )
    study = _Study(n_subjects, len(durations), random_state)
    rng, repeats = study.rng, 2 * n_trials
    cell = study.ids["item"]
    steps = np.subtract(abilities, abilities[0])
    ability = study.predictor("", abilities[0], subject=subject_sd) + steps[cell]
    study.truth |= {
        f"C(duration)[{d}]": float(x) for d, x in zip(durations[1:], steps[1:], strict=True)
    }
    visible = np.repeat(np.maximum(ability, 0), repeats)
    identifying = np.arange(len(visible)) % repeats < n_trials
    congruent = np.arange(len(visible)) % 2
    speed = np.repeat(rng.normal(550, 50, n_subjects)[study.ids["subject"]], repeats)
    priming = (subliminal_priming + visible_priming * visible) * ~identifying
    frame = study.frame(
        repeats,
        duration=np.repeat(np.array(durations)[cell], repeats),
        task=np.where(identifying, "prime", "target"),
        congruent=congruent,
        correct=rng.binomial(1, np.where(identifying, ndtr(visible), 0.97)),
        rt=rng.normal(speed - priming * (congruent - 0.5), 60),
        at_chance=visible == 0,
    )
    return frame.drop(columns="item")
