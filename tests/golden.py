"""Small fits of every estimator, prior and coding, saved with the numbers that they gave.

`python -m tests.golden` writes them to tests/files, in today's format. Run it before a change of
format, and never over the files of a released one.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import hierlearn as hl
from hierlearn.io.file import FORMAT_VERSION
from tests.helpers import experiment

FILES = Path(__file__).parent / "files"


def cases():
    """Each file's unfitted estimator and data. A column `weight` is the `sample_weight`."""
    rng = np.random.default_rng(0)
    data = experiment(5, "abc", 3, seed=0).iloc[2:]
    data = data.assign(
        z=rng.gamma(2, 3, len(data)),
        treat=1 * (rng.random(len(data)) < 0.3),
        side=np.resize(["l", "r"], len(data)),
        answer=np.where(data.hit, "correct", "incorrect"),
    )
    ratings = hl.datasets.make_recognition(3, 60, n_ratings=4, random_state=0)
    ratings["lag"] = (ratings.item % 5).where(ratings.studied)
    counts = ratings.groupby(["subject", "studied", "rating"]).size().reset_index(name="n")
    times = hl.datasets.make_learning(3, 2, 7, rate=0.3, random_state=0)
    times["answer"] = np.where(times.rt < 1300, "hit", "miss")
    trials = hl.datasets.make_priming(5, 40, abilities=(0.2, 0.6, 1.2), random_state=0)
    cells = trials.query("task == 'prime'").groupby(["subject", "duration"]).correct
    cells = cells.agg(k="sum", n="size").reset_index()
    wide = experiment(6, "ab", 8, seed=1)
    wide = wide.assign(
        rt=300 + 300 * np.exp((wide.y - 10) / 3),
        events=np.floor(np.exp((wide.y - 8) / 2)).astype(int),
        minutes=rng.integers(1, 4, len(wide)),
        rating=pd.qcut(wide.y, 4, labels=False) + 1,
        error=rng.uniform(0.5, 1.5, len(wide)),
    )
    whole = wide.assign(weight=np.resize([1, 2, 0, 3], len(wide)))
    fractional = wide.assign(weight=rng.uniform(0.2, 2, len(wide)))
    words = pd.Categorical.from_codes(wide.rating - 1, ["no", "hm", "ok", "yes"], ordered=True)
    # A row of weight 0 holds the only rating of 5.
    unused_rating = whole.assign(rating=whole.rating.mask(whole.index == 2, 5))
    given = {
        "x": hl.Prior("Laplace", mu=0, b=1),
        "Intercept": hl.Prior("Normal", mu=10, sigma=3),
        "sd(x|subject)": hl.Prior("HalfNormal", sigma=1),
        "sigma": 1.1,
    }
    normal, binomial = hl.HierarchicalNormal, hl.HierarchicalBinomial
    recognition, learning = hl.DualProcessRecognition, hl.EstesLearning
    student, count = hl.HierarchicalStudentT, hl.HierarchicalCount
    ordinal, response_time = hl.HierarchicalOrdinal, hl.HierarchicalResponseTime
    tagged = dict.fromkeys(["start", "end"], "~ 1 + (1|p|subject)")
    series, chance = {"series": ["subject", "item"]}, "p(k, n) ~ C(duration) + (1|subject)"
    return {
        "numbers": (normal("y ~ x*z + I(x^2) + treat*cond + (1|subject)", prior_scale=2), data),
        "transforms": (normal("log(y) ~ poly(x, 2) + bs(z, df=3) + (scale(x)|subject)"), data),
        "uncorrelated": (normal("y ~ cond*x + (cond + treat||subject)"), data),
        "factor_slopes": (normal("y ~ cond + (cond|subject)"), data),
        "cell_slopes": (normal("y ~ 0 + side + side:treat + (0 + side + side:x|subject)"), data),
        "given": (normal("y ~ x + z + cond + (x|subject)", priors=given), data),
        "jzs": (normal("y ~ cond*treat + x + (1|subject/side)", priors="jzs"), data),
        "labels": (binomial("answer ~ x + treat + side + (treat|subject)"), data),
        "probit": (binomial("p(hit, 2) ~ cond + x + (side||subject)", link="probit"), data),
        "dual": (recognition("rating ~ lag + (1|subject)"), ratings),
        "unequal_variance": (recognition(process="unequal_variance", count="n"), counts),
        "sudden": (learning("log(rt) ~ item + (1|subject)", **series), times),
        "gradual": (learning("answer ~ 1", curve="exponential", **series), times),
        "first_trial_blank": (
            learning("rt ~ 1", curve="power", missing="drop", **series),
            times.assign(rt=times.rt.mask(times.trial == 1)),
        ),
        "at_chance": (hl.MassAtChance(chance), cells),
        "at_chance_slope": (hl.MassAtChance(chance, slope="~ 0 + (1|subject)"), cells),
        "sigma": (normal("y ~ cond + (1|subject)", sigma="~ cond + (1|subject)"), wide),
        "tagged_sigma": (normal("y ~ x + (1|p|subject)", sigma="~ 1 + (1|p|subject)"), wide),
        "tagged_learning": (learning("rt ~ 1", **series, **tagged), times),
        "known_errors": (normal("y ~ cond + (1|subject)", se="error"), wide),
        "known_errors_alone": (normal("y ~ x", se="error"), wide),
        "whole_weights": (normal("y ~ cond + (1|subject)"), whole),
        "fractional_weights": (binomial("hit ~ cond + (1|subject)"), fractional),
        "student": (student("y ~ cond + (1|subject)"), wide),
        "student_sigma": (student("log(rt) ~ x + (1|subject)", sigma="~ cond"), wide),
        "count": (count("events ~ cond + offset(log(minutes)) + (1|subject)"), wide),
        "poisson": (count("events ~ x + (1|subject)", distribution="poisson"), whole),
        "ordinal": (ordinal("rating ~ cond + (1|subject)"), unused_rating),
        "ordinal_words": (ordinal("said ~ x + (x|subject)", link="logit"), wide.assign(said=words)),
        "shifted": (response_time("rt ~ cond + (1|subject)"), whole),
        "shifted_sigma": (response_time("rt ~ cond + (1|subject)", sigma="~ cond"), wide),
        "shift_formula": (response_time("rt ~ x + (1|subject)", shift="~ cond"), wide),
        "exgaussian": (response_time("rt ~ cond + (1|subject)", distribution="exgaussian"), wide),
        "exgaussian_tau": (
            response_time("rt ~ 1 + (1|subject)", distribution="exgaussian", tau="~ cond"),
            wide,
        ),
    }


def numbers(model):
    """What must not change. The rows are the file's own, of known and of new people."""
    rows = model.posterior_.model.training.table.iloc[::4]
    if "subject" in rows:
        rows = pd.concat([rows, rows.assign(subject=rows.subject + 1000)], ignore_index=True)
    predict = model.predict_proba if hasattr(model, "classes_") else model.predict
    found = {
        "priors": model.priors_.reset_index().to_numpy().tolist(),
        "success": getattr(model, "success_", None),
        "summary": model.summary()["mean"].to_dict(),
        "predictions": predict(rows).ravel().tolist(),
    }
    if model.posterior_.model.training.has_fractions:  # such a fit has no criteria
        return found
    with warnings.catch_warnings(action="ignore", category=hl.ReliabilityWarning):
        evidence, waic = hl.log_marginal_likelihood(model), hl.waic(model)
    return found | {"waic": waic.elpd, "log_ml": [evidence.value, evidence.se]}


def write(version):
    folder, found = FILES / f"version-{version}", {}
    folder.mkdir(exist_ok=True)
    for name, (model, data) in cases().items():
        with warnings.catch_warnings(action="ignore"):
            model.set_params(draws=200, chains=2, random_state=0)
            model.fit(data, sample_weight=data.get("weight"))
        model.save(folder / f"{name}.nc")
        found[name] = numbers(model)
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(own)}" for name, own in found.items())
    (folder / "numbers.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    write(FORMAT_VERSION)
