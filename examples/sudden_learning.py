"""Estes's point: sudden learners have a smooth mean curve, and compare() sees through it.

python examples/sudden_learning.py [trials.csv]    with subject, item, trial and rt
"""

import sys

import matplotlib.pyplot as plt
import pandas as pd

import hierlearn as hl

if len(sys.argv) > 1:
    data = pd.read_csv(sys.argv[1])
else:
    data = hl.datasets.make_learning(10, 4, curve="all_at_once", random_state=0)

options = {"series": ["subject", "item"], "random_state": 0}
models = {
    curve: hl.EstesLearning("log(rt) ~ 1 + (1|subject)", curve=curve, **options).fit(data)
    for curve in ("all_at_once", "exponential")
}
table = hl.compare(models, "bayes_factor")
print(table[["log_bf", "log_ml_se", "reliable"]].round(1).to_string())

figure, axes = plt.subplots(1, 4, figsize=(11, 2.8), sharey=True, layout="constrained")
axes[0].plot(data.groupby("trial").rt.mean(), "k.-")
axes[0].set(xlabel="trial", ylabel="rt")
axes[0].set_title("Mean of all series", fontsize="small")
hl.plots.learning_curves(models["all_at_once"], 3, ax=axes[1:])
figure.savefig("sudden_learning.png")
