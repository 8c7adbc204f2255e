"""Fit the sleep study, cross-validate by subject, and compare three models."""

import pandas as pd
from sklearn.model_selection import GroupKFold, cross_val_score

import hierlearn as hl

pd.set_option("display.width", 160, "display.max_columns", 20, "display.precision", 3)
sleep = hl.datasets.load_sleepstudy()

model = hl.HierarchicalNormal("Reaction ~ Days + (Days|Subject)", random_state=0).fit(sleep)
print(model, model.summary(), sep="\n")

scores = cross_val_score(model, sleep, groups=sleep.Subject, cv=GroupKFold(5), scoring=hl.log_score)
print(f"\nMean log density of new subjects' rows: {scores.mean():.2f}\n")

models = {
    "slopes": model,
    "intercepts": hl.HierarchicalNormal("Reaction ~ Days + (1|Subject)", random_state=0).fit(sleep),
    "pooled": hl.HierarchicalNormal("Reaction ~ Days", random_state=0).fit(sleep),
}
print(hl.compare(models, method=["loo", "bayes_factor"]).T)
