"""A small effect, under the default prior and under one that expects about 10 ms."""

import pandas as pd

import hierlearn as hl

cells = pd.MultiIndex.from_product([range(40), ["primed", "unprimed"], range(100)])
design = cells.to_frame(index=False, name=["subject", "cond", "trial"])
truth = {"Intercept": 500, "cond[unprimed]": 7, "sigma": 100}
truth |= {"sd(Intercept|subject)": 60, "sd(cond[unprimed]|subject)": 5}
formula = "rt ~ cond + (cond|subject)"
trials = hl.simulate(hl.HierarchicalNormal(formula), design, truth, random_state=0)

# The default expects effects of the order of the trial noise, so a small one looks like none.
expected = {"cond": hl.Prior("TruncatedNormal", mu=10, sigma=5, lower=0)}
for name, priors in {"default": None, "informed": expected}.items():
    model = hl.HierarchicalNormal(formula, priors=priors, random_state=0).fit(trials)
    effect, test = model.summary().loc["cond[unprimed]"], hl.term_tests(model).loc["cond"]
    print(f"{name}: {effect['mean']:.1f} ± {effect['sd']:.1f} ms, Bayes factor {test.bf:.1f}")
hl.plots.prior_posterior(model, "cond[unprimed]").savefig("informed_prior.png")
