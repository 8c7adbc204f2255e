"""A factorial experiment. Pass a CSV with id, item, task, stimulus, frequency and rt (seconds)."""

import sys

import pandas as pd

import hierlearn as hl

trials = pd.read_csv(sys.argv[1]).assign(ms=lambda table: 1000 * table.rt)
formula = "log(ms) ~ task*stimulus*frequency + (stimulus*frequency|id) + (task|item)"
model = hl.HierarchicalNormal(formula, random_state=0).fit(trials)

print(hl.contrasts(model, ["stimulus", "task"], interaction=True).round(2).to_string())
print(hl.contrasts(model, "stimulus", within="task").round(2).to_string())
print(hl.term_tests(model))
hl.plots.means(model, ["stimulus", "task"]).savefig("naming_means.png")
