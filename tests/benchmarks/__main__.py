"""Prints the figures of docs/performance.md: `tox -e bench -- [SECTION ...]`.

It exits with 1 if a target is missed. Nothing else should run on the machine meanwhile.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from statistics import geometric_mean, median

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
    for kind, subjects in (("normal", 2000), ("binomial", 200), ("recognition", 20)):
        small, large = (
            show(f"{kind}, {n} subjects", run("crossed", kind, n))
            for n in (subjects, 10 * subjects)
        )
        target(f"{kind}, time for ten times the data", large["seconds"] / small["seconds"], high=15)
        target(f"{kind}, R-hat", large["r_hat"], high=1.01)
        target(f"{kind}, ESS", large["ess"], low=400)
        target(f"{kind}, divergences", large["divergences"], high=0)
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


SECTIONS = {
    own.__name__: own
    for own in (bambi, responses, startup, plain, criteria, scaling, refits, questions, cores)
}

if __name__ == "__main__":
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
    sys.exit(f"Missed: {missed}" if missed else 0)
