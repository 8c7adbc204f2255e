"""How many people does it take to find an effect of 25 ms, or to show that there is none?"""

import pandas as pd

import hierlearn as hl


def design(people, trials=40):
    cells = pd.MultiIndex.from_product([range(people), ["a", "b"], range(trials)])
    return cells.to_frame(index=False, name=["subject", "cond", "trial"])


truth = {"Intercept": 600, "cond[b]": 25, "sigma": 150}
truth |= {"sd(Intercept|subject)": 80, "sd(cond[b]|subject)": 20}
model = hl.HierarchicalNormal("rt ~ cond + (cond|subject)")
designs = {people: design(people) for people in (15, 30, 60)}
# So few simulations give a first look; the default is 200.
plan = hl.design_analysis(model, designs, truth, "cond", n_simulations=20, random_state=0)
print(plan.rename_axis("people").round(2))
hl.plots.design_analysis(plan.rename_axis("people")).savefig("study_plan.png")
