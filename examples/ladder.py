"""The ladder of Rouder, Morey and Pratte: five models of people in two conditions."""

import numpy as np
import pandas as pd

import hierlearn as hl

rng = np.random.default_rng(0)
subject, cond, _ = np.indices((20, 2, 10)).reshape(3, -1)
mean = 100 + 4 * cond + rng.normal(0, 10, 20)[subject] + rng.normal(0, 1.2, (20, 2))[subject, cond]
data = pd.DataFrame({"subject": [f"s{i:02}" for i in subject], "cond": np.array(["a", "b"])[cond]})
data["y"] = rng.normal(mean, 4)

vague, wide = hl.Prior("Normal", mu=0, sigma=1000), hl.Prior("Uniform", lower=0, upper=100)
people, cells = {"sd(Intercept|subject)": wide}, {"sd(Intercept|subject:cond)": wide}
ladder = {
    "M1 aggregation": ("y ~ 0 + cond", {"cond": vague}),
    "M2 cell means": ("y ~ 0 + subject:cond", {"subject:cond": vague}),
    "M3 one population": ("y ~ 1 + (1|subject:cond)", {"Intercept": vague} | cells),
    "M4 interaction": (
        "y ~ 0 + cond + (1|subject) + (1|subject:cond)",
        {"cond": vague} | people | cells,
    ),
    "M5 additive": ("y ~ 0 + cond + (1|subject)", {"cond": vague} | people),
}
models = {
    name: hl.HierarchicalNormal(formula, priors=priors | {"sigma": wide}, random_state=0).fit(data)
    for name, (formula, priors) in ladder.items()
}
for name, model in models.items():
    if "cond" in model.priors:
        effect = hl.contrasts(model, "cond").iloc[0]
        print(f"{name}: b - a = {effect['mean']:.2f} ± {effect['sd']:.2f}")

table = hl.compare(models, ["loo", "bayes_factor"])
print(table[["elpd_loo_diff", "elpd_loo_diff_se", "log_bf"]].round(1))
hl.plots.comparison(table).savefig("ladder_comparison.png")
hl.plots.shrinkage(models["M4 interaction"], "subject:cond").savefig("ladder_shrinkage.png")
