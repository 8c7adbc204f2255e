"""An A/B test by segment, reweighted to the population, with the expected loss of each choice."""

import numpy as np
import pandas as pd

import hierlearn as hl

rng = np.random.default_rng(0)
segments = pd.DataFrame({"segment": list("ABCDEFGH"), "share": np.arange(8, 0, -1) / 36})
# The test reached the small segments as often as the large ones, and they gain the most.
visits = segments[["segment"]].merge(pd.DataFrame({"variant": ["a", "b"]}), how="cross")
lift = np.repeat(np.linspace(-0.05, 0.5, 8), 2) * (visits.variant == "b")
rate = 1 / (1 + np.exp(2.5 - np.repeat(rng.normal(0, 0.3, 8), 2) - lift))
visits = visits.assign(n=6000, bought=rng.binomial(6000, rate))

model = hl.HierarchicalBinomial("p(bought, n) ~ variant + (variant|segment)", random_state=0)
model.fit(visits)
print(hl.contrasts(model, "variant", within="segment", effects="fitted").round(3).to_string())

print("\nWhole population, b over a:")
population = {"data": segments, "data_weights": "share"}
print(hl.contrasts(model, "variant", ratio=True, **population).round(3))

rates = hl.means(model, "variant", data=segments, weights="share", draws=True)
print("\nExpected purchases lost in 100,000 visits, by choice:")
print((1e5 * rates.rsub(rates.max(axis=1), axis=0).mean()).round(1).to_string())
