"""Is there priming without awareness? Select the cells at chance, then estimate it in them.

python examples/subliminal_priming.py [trials.csv]

The file needs subject, duration, task ("prime" or "target"), congruent (0/1), correct and rt.
The simulated people are primed only by what they can see, so the true answer is 0.
"""

import sys

import pandas as pd
from scipy import stats

import hierlearn as hl

if len(sys.argv) > 1:
    trials = pd.read_csv(sys.argv[1])
else:
    trials = hl.datasets.make_priming(40, 60, visible_priming=200, random_state=0)

cell = ["subject", "duration"]
identified = trials[trials.task == "prime"].groupby(cell).correct
cells = identified.agg(correct="sum", trials="size", accuracy="mean", sem="sem").reset_index()
model = hl.MassAtChance("p(correct, trials) ~ C(duration) + (1|subject)", random_state=0).fit(cells)
hl.plots.at_chance(model).savefig("at_chance.png")

t = (cells.accuracy - 0.5) / cells["sem"]
selections = {
    "probably at chance": model.prob_at_chance(cells) > 0.9,
    "t-test not significant": stats.t.sf(t, cells.trials - 1) > 0.05,
}
responses = trials[(trials.task == "target") & (trials.correct == 1)]
for name, chosen in selections.items():
    own = responses.merge(cells.loc[chosen, cell])
    if own.subject.nunique() < 2:
        print(f"{name}: too few people to estimate priming")
        continue
    timing = hl.HierarchicalNormal("rt ~ congruent + (congruent|subject)", random_state=0).fit(own)
    mean, lower, upper = -timing.summary().loc["congruent", ["mean", "upper", "lower"]]
    print(f"{name}: {chosen.sum()} cells, priming {mean:.3g} [{lower:.3g}, {upper:.3g}]")
