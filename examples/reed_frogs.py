"""Survival in 48 tanks of tadpoles, with complete, no and partial pooling."""

import hierlearn as hl

frogs = hl.datasets.load_reedfrogs()
wide = hl.Prior("Normal", mu=0, sigma=1.5)
candidates = {
    "complete pooling": ("1", {"Intercept": wide}),
    "no pooling": ("0 + C(tank)", {"C(tank)": wide}),
    "partial pooling": ("1 + (1|tank)", {"Intercept": wide}),
}
models = {
    name: hl.HierarchicalBinomial(f"p(surv, density) ~ {right}", priors=priors, random_state=0).fit(
        frogs
    )
    for name, (right, priors) in candidates.items()
}
# Each tank is one row, so LOO asks how well a new tank is predicted.
table = hl.compare(models, ["loo", "bayes_factor"])
print(table[["elpd_loo", "elpd_loo_diff_se", "log_bf", "reliable"]].round(1))
hl.plots.shrinkage(models["partial pooling"]).savefig("frogs_shrinkage.png")
