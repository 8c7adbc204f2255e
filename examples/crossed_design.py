"""From a CSV of subject, item, condition and rt to a results paragraph.

python examples/crossed_design.py [trials.csv]
"""

import sys

import numpy as np
import pandas as pd

import hierlearn as hl

model = hl.HierarchicalNormal(
    "log(rt) ~ condition + (condition|subject) + (1|item)", random_state=0
)

path = sys.argv[1] if len(sys.argv) > 1 else "trials.csv"
if len(sys.argv) == 1:
    subject, item = np.indices((24, 40)).reshape(2, -1)
    condition = np.where((subject + item) % 2, "related", "unrelated")
    truth = {
        "Intercept": 6.4,
        "condition[unrelated]": 0.06,
        "sigma": 0.2,
        "sd(Intercept|item)": 0.07,
    }
    truth |= {"sd(Intercept|subject)": 0.12, "sd(condition[unrelated]|subject)": 0.03}
    design = pd.DataFrame({"subject": subject, "item": item, "condition": condition})
    hl.simulate(model, design, truth, random_state=0).to_csv(path, index=False)

model.fit(pd.read_csv(path))
for name, row in hl.means(model, "condition").iterrows():
    print(f"The mean time was {row['mean']:.0f} ms in the {name} condition.")
for name, row in hl.contrasts(model, "condition").iterrows():
    print(f"{name} was {row['mean']:.0f} ms, 95% interval [{row.lower:.0f}, {row.upper:.0f}].")
print(f"The Bayes factor for condition was {hl.term_tests(model).loc['condition', 'bf']:.3g}.")
