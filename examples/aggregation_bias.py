"""Pooling people and items distorts recollection and familiarity; modelling them does not."""

import pandas as pd
from scipy.stats import norm

import hierlearn as hl

data = hl.datasets.make_recognition(
    40, 120, familiarity=1.2, recollection=0.15, subject_sd=0.5, item_sd=0.6, random_state=0
)
models = {
    "pooled": hl.DualProcessRecognition("rating ~ 1", subject=None, random_state=0),
    "hierarchical": hl.DualProcessRecognition(
        "rating ~ 1 + (1|subject) + (1|item)", random_state=0
    ),
}
true = data.attrs["parameters"]
truth = {
    "recollection": norm.cdf(true["recollection.Intercept"]),
    "familiarity": true["old.Intercept"] - true["new.Intercept"],
}
rows = {}
for name, model in models.items():
    model.fit(data)
    for parameter, value in truth.items():
        found = hl.means(model, parameter=parameter, effects="typical").iloc[0]
        rows[parameter, name] = {"truth": value, **found[["mean", "lower", "upper"]]}
print(pd.DataFrame(rows).T.sort_index().round(2))
hl.plots.zroc(models["hierarchical"]).savefig("recognition_zroc.png")
