"""Every public call on a fit, and for each estimator a table of any size to fit."""

import tempfile
from functools import partial

import numpy as np

import hierlearn as hl
from tests.benchmarks import designs

CROSSED = {
    "normal": hl.HierarchicalNormal,
    "binomial": hl.HierarchicalBinomial,
    "student": hl.HierarchicalStudentT,
    "count": hl.HierarchicalCount,
    "ordinal": hl.HierarchicalOrdinal,
    "response_time": hl.HierarchicalResponseTime,
}


def study(kind, subjects):
    """An estimator and its table, in which `cond` is between the subjects and has no effect."""
    rng = np.random.default_rng(0)
    if kind in CROSSED:
        model = CROSSED[kind]("y ~ x + cond + (1|subject) + (1|item)")
        table = designs.crossed(rng, kind, subjects)
    elif kind == "recognition":
        model = hl.DualProcessRecognition("rating ~ cond + (1|subject) + (1|item)")
        table = hl.datasets.make_recognition(subjects, 100, random_state=rng)
    elif kind == "learning":
        model = hl.EstesLearning("log(rt) ~ cond + (1|subject)", series=["subject", "item"])
        table = hl.datasets.make_learning(subjects, 6, 20, random_state=rng)
    else:
        model = hl.MassAtChance("p(k, n) ~ C(duration) + cond + (1|subject)")
        trials = hl.datasets.make_priming(subjects, random_state=rng).query("task == 'prime'")
        table = trials.groupby(["subject", "duration"]).correct.agg(k="sum", n="size").reset_index()
    cond = np.where(table.subject.factorize()[0] % 2, "a", "b")
    return model.set_params(random_state=0), table.assign(cond=cond)


def _round_trip(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save(f"{folder}/model.nc")
        hl.load(f"{folder}/model.nc")


def main_calls(model, table):
    """Those that have a target."""
    return {
        "predict": partial(model.predict, table),
        "predict_interval": partial(model.predict_interval, table),
        "loo": partial(hl.loo, model, max_refits=0),
        "log_ml": partial(hl.log_marginal_likelihood, model),
        "term_tests": partial(hl.term_tests, model),
    }


def all_calls(model, table):
    methods = "predict_proba predict_log_proba predict_parameters log_density score prob_at_chance"
    calls = {x: partial(getattr(model, x), table) for x in methods.split() if hasattr(model, x)}
    calls |= {
        x: getattr(model, x)
        for x in ("summary", "group_effects", "transitions")
        if hasattr(model, x)
    }
    calls |= {"slopes": partial(hl.slopes, model, "x")} if "x" in table else {}
    coefficient = next(name for name in model.summary().index if name.endswith("cond[b]"))
    return (
        main_calls(model, table)
        | calls
        | {
            "predict_draws": partial(model.predict_draws, table, n_draws=200),
            "idata_": lambda: model.idata_,
            "model_": lambda: model.model_,
            "save_and_load": partial(_round_trip, model),
            "waic": partial(hl.waic, model),
            "dic": partial(hl.dic, model),
            "compare": partial(hl.compare, {"one": model, "other": model}, "waic"),
            "log_score": partial(hl.log_score, model, table),
            "means": partial(hl.means, model, "cond"),
            "contrasts": partial(hl.contrasts, model, "cond"),
            "probability": partial(hl.probability, model, f"{coefficient} > 0"),
            "simulate": partial(hl.simulate, model, table),
            "to_idata": partial(hl.to_idata, model, "log_likelihood"),
        }
    )
