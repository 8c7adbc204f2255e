"""Do people with a large effect in one task have a large one in another?

Pass a CSV with the columns sub, task, inc (1 if incongruent) and rt, or nothing to simulate one.
"""

import sys

import numpy as np
import pandas as pd

import hierlearn as hl

model = hl.HierarchicalNormal(
    "rt ~ 0 + task + task:inc + (0 + task|sub) + (0 + task:inc|sub)", random_state=0
)
if len(sys.argv) > 1:
    trials = pd.read_csv(sys.argv[1])
else:
    sub, task, inc, _ = np.indices((150, 2, 2, 50)).reshape(4, -1)
    design = pd.DataFrame({"sub": sub, "task": np.array(["flanker", "stroop"])[task], "inc": inc})
    truth = {"sigma": 150, "cor(task[flanker]:inc,task[stroop]:inc|sub)": 0.7}
    for name in ("task[flanker]", "task[stroop]"):
        truth |= {name: 600, f"sd({name}|sub)": 80, f"{name}:inc": 60, f"sd({name}:inc|sub)": 30}
    trials = hl.simulate(model, design, truth, random_state=0)
    print("True correlation: 0.70")

first, second = (f"task[{name}]:inc" for name in sorted(trials.task.unique()))
means = trials.pivot_table("rt", "sub", ["inc", "task"])
print(f"Correlation of people's mean effects: {(means[1] - means[0]).corr().iloc[0, 1]:.2f}")

found = model.fit(trials).summary().loc[f"cor({first},{second}|sub)"]
print(f"Correlation from the trials: {found['mean']:.2f} [{found.lower:.2f}, {found.upper:.2f}]")
for term in (first, second):
    print(f"Reliability of {term}: {hl.reliability(model, term, 'sub')['mean']:.2f}")
