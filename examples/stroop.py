"""python examples/stroop.py stroop.csv, with subject, congruency, rt_ms and correct."""

import sys

import pandas as pd

import hierlearn as hl

keep = "correct == 1 and 200 < rt_ms < 2000 and congruency != 'neutral'"
trials = pd.read_csv(sys.argv[1]).query(keep)
model = hl.HierarchicalNormal("rt_ms ~ congruency + (congruency|subject)").fit(trials)
print(hl.means(model, "congruency"), hl.contrasts(model, "congruency"), sep="\n")
print(hl.term_tests(model, prior_scales=[0.5, 1, 2])[["prior_scale", "bf", "log_bf_se"]])
hl.plots.shrinkage(model).savefig("stroop_shrinkage.png")
