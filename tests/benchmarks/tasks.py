"""One measurement in a process of its own: `python -m tests.benchmarks.tasks NAME ARGUMENTS`.

Libraries are imported inside the tasks, so that each process pays for its own alone.
"""

import json
import resource
import sys
import time
import warnings
from statistics import median

SLEEP = "Reaction ~ Days + (Days|Subject)"
RATINGS = "rating ~ lag + (1|subject) + (1|item)"


def read(name):
    from tests.benchmarks import designs

    return designs.read(name)


def timed(function):
    wall, cpu = time.perf_counter(), time.process_time()
    result = function()
    return result, {"seconds": time.perf_counter() - wall, "cpu": time.process_time() - cpu}


def medians(runs):
    return {key: median(run[key] for run in runs) for key in runs[0]}


def smallest_ess(trace, names):
    from arviz_stats import ess

    sizes = ess(trace.posterior.dataset[names])
    return {
        "ess": min(float(sizes[name].min()) for name in names),
        "divergences": int(trace.sample_stats["diverging"].sum()),
    }


def fit(estimator, data):
    _, times = timed(lambda: estimator.fit(data))
    found = estimator.diagnostics_
    return times | {
        "ess": estimator.summary().ess_bulk.min(),
        "divergences": found.divergences,
        "r_hat": found.max_r_hat,
        "converged": found.converged,
    }


def estimator(formula, family):
    import hierlearn as hl

    model = {
        "gaussian": hl.HierarchicalNormal(),
        "t": hl.HierarchicalStudentT(),
        "poisson": hl.HierarchicalCount(distribution="poisson"),
        "negativebinomial": hl.HierarchicalCount(),
        "cumulative": hl.HierarchicalOrdinal(link="logit"),
        "exgaussian": hl.HierarchicalResponseTime(distribution="exgaussian", tau="constant"),
    }.get(family, hl.HierarchicalBinomial())
    return model.set_params(formula=formula)


def with_hierlearn(data, formula, family, seed, n_jobs=2):
    return fit(estimator(formula, family).set_params(random_state=seed, n_jobs=n_jobs), data)


def with_bambi(data, formula, family, seed):
    import bambi

    if family == "cumulative":
        data = data.assign(rating=data.rating.astype("category").cat.as_ordered())

    def sample():
        model = bambi.Model(formula, data, family=family)
        options = {"chains": 4, "cores": 2, "random_seed": seed, "progressbar": False}
        return model.fit(draws=1000, inference_method="nutpie", **options)

    trace, times = timed(sample)
    names = [name for name in trace.posterior if "|" not in name or name.endswith("_sigma")]
    return times | smallest_ess(trace, names)


def refits(library, name, formula, family, seeds, warm_up):
    """Medians over seeds, after a first fit that is not counted."""
    data, once = read(name), {"hierlearn": with_hierlearn, "bambi": with_bambi}[library]
    runs = [once(data, formula, family, seed) for seed in range(seeds + warm_up)][warm_up:]
    return medians([run | {"rate": run["ess"] / run["seconds"]} for run in runs])


def one_and_two_cores(name, formula, family):
    """Medians over seeds. Cores that slow each other show as more CPU time for the same work."""
    data = read(name)
    pairs = [[with_hierlearn(data, formula, family, seed, n) for n in (1, 2)] for seed in range(16)]
    figures = [
        {
            "one_core_seconds": one["seconds"],
            "two_core_seconds": two["seconds"],
            "speed_up": one["seconds"] / two["seconds"],
            "busy_cores": two["cpu"] / two["seconds"],
            "cpu_ratio": two["cpu"] / one["cpu"],
        }
        for one, two in pairs[1:]
    ]
    return medians(figures)


def first_fit(library):
    import pandas as pd

    data = pd.read_csv("hierlearn/datasets/data/sleepstudy.csv")
    if library == "hierlearn":
        import hierlearn as hl

        hl.HierarchicalNormal(SLEEP).fit(data).predict(data)
    else:
        import bambi

        model = bambi.Model(SLEEP, data)
        model.predict(model.fit(inference_method="nutpie", chains=4, progressbar=False), data=data)
    return {}


def cognitive(name, plain):
    import nutpie

    import hierlearn as hl
    from tests.benchmarks.plain_graphs import dual_process

    data = read(name)
    if name == "recognition":
        model = hl.DualProcessRecognition(RATINGS, correlated=False)  # as the plain graph is
    else:
        crossed = dict.fromkeys(["start", "end", "rate"], "~ 1 + (1|subject) + (1|item)")
        series = ["subject", "item"]
        model = hl.EstesLearning("log(rt_ms) ~ 1", trial="repetition", series=series, **crossed)
    if not plain:
        return fit(model.set_params(random_state=0), data)
    if name == "recognition":
        graph = dual_process(data)
        names = [own.name for own in graph.free_RVs if "." in own.name]
    else:
        model.set_params(draws=4, tune=1, target_accept=0.8).fit(data)
        graph, names = model.model_, list(model.summary().index)
    compiled = nutpie.compile_pymc_model(graph, var_names=names)
    # A quarter of the draws, scaled up to the rate of a full run. Compiling is not charged.
    options = {"chains": 2, "tune": 400, "draws": 500, "seed": 0, "progress_bar": False}
    trace, times = timed(lambda: nutpie.sample(compiled, **options))
    warm_up, kept = (
        int(trace[own]["n_steps"].sum()) for own in ("warmup_sample_stats", "sample_stats")
    )
    found = smallest_ess(trace, names)
    return found | {
        "ess": 4 * found["ess"],
        "cpu": 2 * times["cpu"] * (1 + kept / (warm_up + kept)),
    }


def criteria(process, seed, pointwise):
    import hierlearn as hl

    model = hl.DualProcessRecognition(
        RATINGS, process=process, old_sd="~ 1", correlated=False, random_state=seed
    )
    result = fit(model, read("recognition"))
    evidence, times = timed(lambda: hl.log_marginal_likelihood(model))
    result |= {"log_ml": evidence.value, "se": evidence.se, "log_ml_seconds": times["seconds"]}
    for criterion in (hl.waic, hl.loo) if pointwise else ():
        found, times = timed(lambda criterion=criterion: criterion(model))
        name = criterion.__name__
        result |= {
            name: found.elpd,
            f"{name}_seconds": times["seconds"],
            f"{name}_reliable": found.reliable,
        }
    return result


def _warm(model, data):
    """Traces the model's graphs, as any earlier fit in a process would have."""
    from sklearn.base import clone

    return clone(model).set_params(draws=20, tune=20, chains=1, target_accept=0.8).fit(data)


def simulated(kind, subjects):
    from tests.benchmarks.calls import study

    _warm(*study(kind, 4))
    return fit(*study(kind, subjects))


def _over_the_fit(model, data, calls, repeats):
    """Medians over seeds, of which the first is dropped if there are several."""
    runs = []
    for seed in range(repeats):
        seconds = fit(model.set_params(random_state=seed), data)["seconds"]
        shares = {name: timed(call)[1]["seconds"] / seconds for name, call in calls().items()}
        runs.append({"fit_seconds": seconds} | shares)
    return medians(runs[repeats > 1 :])


def calls_on_real_data(name, formula, family, repeats):
    from tests.benchmarks.calls import main_calls

    model, data = estimator(formula, family), read(name)
    return _over_the_fit(model, data, lambda: main_calls(model, data), repeats)


def calls_on_simulated_data(kind, subjects, with_term_tests, repeats):
    from tests.benchmarks.calls import all_calls, study

    def calls(model, data, with_term_tests):
        return {
            k: v for k, v in all_calls(model, data).items() if with_term_tests or k != "term_tests"
        }

    model, data = study(kind, 4)
    for call in calls(_warm(model, data), data, False).values():
        call()
    model, data = study(kind, subjects)
    return _over_the_fit(model, data, lambda: calls(model, data, with_term_tests), repeats)


def _refitted(model, data, repeats):
    _warm(model, data.head(200).filter(data.columns[-7:]) if repeats == 1 else data)
    return medians([fit(model.set_params(random_state=seed), data) for seed in range(repeats)])


def predictors(rows, columns, repeats):
    import numpy as np

    from tests.benchmarks import designs

    data = designs.predictors(np.random.default_rng(0), rows, columns)
    return _refitted(estimator("y ~ . + (1|g)", "gaussian"), data, repeats)


def long_series(longest):
    import numpy as np

    import hierlearn as hl
    from tests.benchmarks import designs

    data = designs.series(np.random.default_rng(0), longest)
    return _refitted(hl.EstesLearning("log(rt) ~ 1 + (1|learner)"), data, 3)


def series_effects(truth, curve):
    """Three studies, since a fit's time depends on whether it needs a second run.

    The formulas are written out, so that it is the same model in the first release.
    """
    import hierlearn as hl

    own = dict.fromkeys(["start", "end", "rate"], "~ 1 + (1|subject) + (1|subject:item)")
    model = hl.EstesLearning("log(rt) ~ 1", series=["subject", "item"], curve=curve, **own)
    model.set_params(random_state=0).fit(hl.datasets.make_learning(4, 2, random_state=0))
    studies = (
        hl.datasets.make_learning(12, 4, curve=truth, rate_sd=1, random_state=seed)
        for seed in (10, 11, 12)
    )
    fits = [fit(model, data) for data in studies]
    return {name: sum(each[name] for each in fits) / len(fits) for name in fits[0]}


def many_refits():
    from numba.core import event
    from sklearn.model_selection import GridSearchCV, GroupKFold

    import hierlearn as hl

    data = hl.datasets.load_sleepstudy()
    model = hl.HierarchicalNormal(SLEEP, random_state=0).fit(data)
    groups = ("(1|Subject)", "(Days|Subject)", "(Days||Subject)")
    formulas = [
        f"Reaction ~ {days} + {own}" for days in ("Days", "poly(Days, 2)") for own in groups
    ]
    search = GridSearchCV(model, {"formula": formulas}, cv=GroupKFold(5), scoring=hl.log_score)
    peaks = []
    with event.install_recorder("numba:compile") as compiles:
        _, times = timed(lambda: search.fit(data, groups=data.Subject))
        for seed in range(300):
            simulated = hl.simulate(search.best_estimator_, data, random_state=seed)
            model.fit(simulated).predict(data)
            peaks.append(peak_gigabytes())
    growth = 1000 * (peaks[-1] - peaks[49])
    return {
        "search_seconds": times["seconds"],
        "compiles": len(compiles.buffer),
        "growth_mb": growth,
    }


def nested_loop(n_jobs):
    from sklearn.model_selection import cross_val_score

    import hierlearn as hl

    data = read("verbagg")
    model = hl.HierarchicalBinomial("r2 ~ btype + (1|id) + (1|item)", random_state=0)
    # Starts the workers, whose imports are not what is measured.
    cross_val_score(model, data.head(1000), cv=2, n_jobs=n_jobs, scoring=lambda *_: 0)
    return timed(lambda: cross_val_score(model, data, cv=4, n_jobs=n_jobs, scoring=lambda *_: 0))[1]


def individuals():
    import hierlearn as hl

    data = read("stroop").query("correct and 200 < rt_ms < 2000 and congruency != 'neutral'")
    model, runs = hl.HierarchicalNormal("rt_ms ~ congruency + (congruency|subject)"), []
    for seed in range(4):
        seconds = fit(model.set_params(random_state=seed), data)["seconds"]
        times = timed(lambda: hl.individual_differences(model, "congruency", "subject"))[1]
        runs.append(times | {"fit": seconds})
    return medians(runs[1:])


def planning():
    import pandas as pd

    import hierlearn as hl

    cells = pd.MultiIndex.from_product([range(30), ["a", "b"], range(50)])
    designs = {30: cells.to_frame(index=False, name=["subject", "cond", "trial"])}
    truth = {"Intercept": 600, "cond[b]": 25, "sigma": 150}
    truth |= {"sd(Intercept|subject)": 80, "sd(cond[b]|subject)": 20}
    model = hl.HierarchicalNormal("rt ~ cond + (cond|subject)")
    table, times = timed(lambda: hl.design_analysis(model, designs, truth, "cond", random_state=0))
    return times | table.iloc[0].to_dict()


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    name, arguments = sys.argv[1], json.loads(sys.argv[2])
    print(json.dumps(globals()[name](*arguments) | {"gigabytes": peak_gigabytes()}))
