"""A regression: the probability of a steep slope, a predictive interval, the JZS Bayes factor."""

import numpy as np
import pandas as pd

import hierlearn as hl

rng = np.random.default_rng(0)
students = pd.DataFrame({"hours": rng.uniform(0, 20, 60)})
students["grade"] = rng.normal(55 + 1.2 * students.hours, 9)

model = hl.HierarchicalNormal("grade ~ hours", random_state=0).fit(students)
print(f"P(slope > 1) = {hl.probability(model, 'hours > 1').posterior:.3f}")
print("A new student who works 15 hours:")
print(model.predict_interval(pd.DataFrame({"hours": [15]})).round(1))

jzs = hl.HierarchicalNormal("grade ~ hours", priors="jzs", random_state=0).fit(students)
print(f"JZS Bayes factor for hours: {hl.term_tests(jzs).loc['hours', 'bf']:.3g}")
