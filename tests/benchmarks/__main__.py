"""Prints the figures of docs/performance.md: `tox -e bench -- [SECTION ...]`.

It exits with 1 if a target is missed. Nothing else should run on the machine meanwhile.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from statistics import geometric_mean, median

from tests.benchmarks import designs
from tests.benchmarks.tasks import medians

VERBAGG = "r2 ~ Anger + Gender + btype + situ + (1|id) + (1|item)"
CASES = [
    ("sleepstudy", "Reaction ~ Days + (Days|Subject)", "gaussian"),
    ("penicillin", "diameter ~ 1 + (1|plate) + (1|sample)", "gaussian"),
    ("lexdec", "RT ~ Frequency*NativeLanguage + (Frequency|Subject) + (1|Word)", "gaussian"),
    ("scotssec", "attain ~ verbal + sex + (1|primary) + (1|second)", "gaussian"),
    ("cbpp", "p(incidence, size) ~ C(period) + (1|herd)", "binomial"),
    ("verbagg", VERBAGG, "bernoulli"),
    ("insteval", "y ~ service + (1|s) + (1|d)", "gaussian"),
]
OTHER_RESPONSES = [
    ("orthodont", "distance ~ I(age - 11)*Sex + (1|Subject)", "t"),
    ("epil", "y ~ lbase*trt + lage + V4 + (1|subject)", "poisson"),
    ("salamanders", "count ~ spp + mined + (1|site)", "negativebinomial"),
    ("wine", "rating ~ temp + contact + (1|judge)", "cumulative"),
    ("stroop20", "rt_ms ~ congruency + (1|subject)", "exgaussian"),
]
STAR = "exp + birthy + yrs + gr + cltype + hdeg + clad + trace + ses + schtype + sx + eth + birthq"
NAMING = "log(rt) ~ task*stimulus*frequency + (stimulus*frequency|id) + (task|item)"
AGAINST_LME4 = [
    *(case for case in CASES if case[0] not in ("penicillin", "cbpp")),
    ("cbpp", "cbind(incidence, size - incidence) ~ factor(period) + (1|herd)", "binomial"),
    ("star", f"y ~ {STAR} + (1|sch) + (1|tch) + (1|id)", "gaussian"),
    ("naming", NAMING, "gaussian"),
    ("pupils", "y ~ year + (year|school) + (year|pupil)", "gaussian"),
    ("wards", "y ~ age + treated + (1|region) + (treated|hospital) + (1|ward)", "gaussian"),
]
SUBJECTS = dict.fromkeys(("normal", "binomial", "student", "count", "ordinal", "response_time"), 20)
SUBJECTS |= {"recognition": 10, "learning": 8, "mass_at_chance": 20}  # in a small study
SHARES_OF_THE_FIT = {"predict": 0.5, "predict_interval": 1, "loo": 2, "log_ml": 2, "term_tests": 4}
FIRST_RELEASE = "8099206"
missed = []


def run(task, *arguments, **environment):
    command = [sys.executable, "-m", "tests.benchmarks.tasks", task, json.dumps(arguments)]
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        sys.exit(done.stderr)
    whole = {"process_seconds": time.perf_counter() - start, "stderr": done.stderr}
    return json.loads(done.stdout.splitlines()[-1]) | whole


def target(name, value, low=0.0, high=float("inf")):
    met = low <= value <= high
    print(f"{name}: {value:.3g} (target {low:g} to {high:g}){'' if met else ' MISSED'}", flush=True)
    missed.extend([] if met else [name])


def show(name, result):
    figures = (f"{key} {value:.7g}" for key, value in result.items() if key != "stderr")
    print(f"  {name}: {', '.join(figures)}", flush=True)
    return result


def times_bambi(case, low):
    # Bambi needs minutes and gigabytes for insteval, so that row is one first fit each.
    repeats = (1, 0) if case[0] == "insteval" else (3, 1)
    ours, theirs = (
        show(f"{case[0]}, {own}", run("refits", own, *case, *repeats))
        for own in ("hierlearn", "bambi")
    )
    target(f"{case[0]}, times Bambi", ours["rate"] / theirs["rate"], low=low)
    return ours["rate"] / theirs["rate"]


def bambi():
    target("geometric mean", geometric_mean([times_bambi(case, 5) for case in CASES]), low=120)


def _beside_lme4(name, formula, family):
    ours = run("refits", "hierlearn", name, formula, family, 3, 1)
    with tempfile.NamedTemporaryFile(suffix=".csv") as table:
        designs.read(name).to_csv(table.name, index=False)
        command = ["Rscript", Path(__file__).with_name("lme4.R"), table.name, formula, family]
        theirs = float(subprocess.check_output(command))
    figures = {"seconds": ours["seconds"], "lme4": theirs, "ratio": ours["seconds"] / theirs}
    return figures | {"converged": ours["converged"]}


def lme4():
    if not shutil.which("Rscript"):
        print("lme4: skipped, for want of Rscript")
        return
    ratios = []
    for name, *model in AGAINST_LME4:
        # A slow spell of the machine can cover all of a quick fit's repeats, so those take turns.
        rounds = [_beside_lme4(name, *model)]
        rounds += [_beside_lme4(name, *model) for _ in range(4 if rounds[0]["lme4"] < 0.2 else 0)]
        ours = show(name, medians(rounds))
        ratios.append(ours["ratio"])
        target(f"{name}, times lme4's time", ratios[-1], high=5)
        target(f"{name}, converged", ours["converged"], low=1)
    target("geometric mean", geometric_mean(ratios), high=1.5)


def _hold_calls(name, found):
    for call in (call for call in SHARES_OF_THE_FIT if call in found):
        target(f"{name}, {call} over the fit", found[call], high=SHARES_OF_THE_FIT[call])


def calls():
    for name, *model in (case for case in AGAINST_LME4 if case[0] not in ("insteval", "star")):
        _hold_calls(name, show(name, run("calls_on_real_data", name, *model, 4)))
    for kind, small in SUBJECTS.items():
        has_targets = kind in ("normal", "binomial")
        for subjects in (small, 10 * small):
            name, tests_terms = f"{kind}, {subjects} subjects", has_targets or subjects == small
            repeats = 4 if has_targets else 1
            found = show(name, run("calls_on_simulated_data", kind, subjects, tests_terms, repeats))
            _hold_calls(name, found if has_targets else {})


def columns():
    few, many = (show(f"{n} predictors", run("predictors", 300, n, 5)) for n in (5, 50))
    target("50 predictors over 5", many["seconds"] / few["seconds"], high=10)
    most = show("1,000 predictors", run("predictors", 3000, 1000, 1))
    target("1,000 predictors, seconds", most["seconds"], high=120)
    target("1,000 predictors, converged", most["converged"], low=1)


def series():
    short, long = (show(f"one series of {n}", run("long_series", n)) for n in (10, 1000))
    target("twice the rows, half in one series", long["seconds"] / short["seconds"], high=3)
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", FIRST_RELEASE, "hierlearn"])
        subprocess.run(["tar", "-xC", folder], input=archive, check=True)
        paths = {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join([folder, os.getcwd()])}
        now = before = 0.0
        for case in product(("all_at_once", "exponential"), repeat=2):
            name = "{} data, {} fit".format(*case)
            now += show(name, run("series_effects", *case))["seconds"]
            before += show("  first release", run("series_effects", *case, **paths))["seconds"]
        target("times the first release's speed", before / now, low=5)


def responses():
    for case in OTHER_RESPONSES:
        times_bambi(case, 30)


def questions():
    found = show("stroop", run("individuals"))
    target("individual_differences over the fit", found["seconds"] / found["fit"], high=5)
    target("design_analysis, seconds", show("400 studies", run("planning"))["seconds"], high=120)


def startup():
    runs = {"hierlearn": [], "bambi": []}
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(8):  # in turn, so that a slow spell of the machine falls on both
            for library, own in runs.items():
                cache = f"{folder}/{library}"
                caches = {"NUMBA_CACHE_DIR": cache, "PYTENSOR_FLAGS": f"base_compiledir={cache}"}
                own.append(run("first_fit", library, **caches))
    cold = {library: own[0]["process_seconds"] for library, own in runs.items()}
    warm = {library: median(x["process_seconds"] for x in own[1:]) for library, own in runs.items()}
    first, second, *_ = (own["stderr"].count("compiling") for own in runs["hierlearn"])
    target("compile notices when cold", first, 1, 1)
    target("compile notices when warm", second, 0, 0)
    target("cold start, share of Bambi's", show("cold", cold)["hierlearn"] / cold["bambi"], high=2)
    target(
        "warm start, share of Bambi's", show("warm", warm)["hierlearn"] / warm["bambi"], high=0.5
    )


def plain():
    for name, low in (("recognition", 25), ("alphabet_arithmetic", 5)):
        ours, theirs = (
            show(f"{name}, plain {own}", run("cognitive", name, own)) for own in (False, True)
        )
        ratio = (ours["ess"] / ours["cpu"]) / (theirs["ess"] / theirs["cpu"])
        target(f"{name}, times its plain graph", ratio, low=low)


def criteria():
    for process in ("dual", "unequal_variance"):
        runs = [run("criteria", process, seed, (process, seed) == ("dual", 0)) for seed in (0, 1)]
        for own in runs:
            target("standard error of log_ml", show(process, own)["se"], high=0.5)
            target("its time over the fit's", own["log_ml_seconds"] / own["seconds"], high=3)
            target("gigabytes", own["gigabytes"], high=2)
        target("difference between two fits", abs(runs[0]["log_ml"] - runs[1]["log_ml"]), high=1.5)


def scaling():
    larger = {"normal": 2000, "binomial": 200}
    for kind, subjects in (SUBJECTS | larger).items():
        small, large = (
            show(f"{kind}, {n} subjects", run("simulated", kind, n))
            for n in (subjects, 10 * subjects)
        )
        target(f"{kind}, time for ten times the data", large["seconds"] / small["seconds"], high=15)
        target(f"{kind}, converged", large["converged"], low=1)
        target(f"{kind}, gigabytes", large["gigabytes"], high=4)


def refits():
    result = show("300 refits", run("many_refits"))
    target("compiles after the first fit", result["compiles"], high=0)
    target("megabytes of growth over the last 250", result["growth_mb"], high=25)


def cores():
    found = show("verbagg", run("one_and_two_cores", *CASES[5]))
    target("two cores over one", found["speed_up"], low=1.6)
    inner, outer = (show(f"cross_val_score, n_jobs={n}", run("nested_loop", n)) for n in (1, 2))
    target("parallel folds over parallel chains", outer["seconds"] / inner["seconds"], high=1.15)


SECTIONS = (lme4, bambi, responses, calls, columns, series, scaling)
SECTIONS += (startup, plain, criteria, refits, questions, cores)

if __name__ == "__main__":
    by_name = {section.__name__: section for section in SECTIONS}
    for name in sys.argv[1:] or by_name:
        by_name[name]()
    sys.exit(f"Missed: {missed}" if missed else 0)
