"""A scikit-learn pipeline, searched over formulas and prior scales with new subjects held out."""

from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

import hierlearn as hl

sleep = hl.datasets.load_sleepstudy()
X, y = sleep[["Days", "Subject"]], sleep.Reaction

# The formula finds its columns by name, so the transformer must keep names and give a frame.
scaler = make_column_transformer(
    (StandardScaler(), ["Days"]), remainder="passthrough", verbose_feature_names_out=False
).set_output(transform="pandas")
pipeline = Pipeline([("scale", scaler), ("model", hl.HierarchicalNormal(random_state=0))])
grid = {
    "model__formula": ["y ~ Days", "y ~ Days + (1|Subject)", "y ~ Days + (Days|Subject)"],
    "model__prior_scale": [0.5, 2],
}
search = GridSearchCV(pipeline, grid, cv=GroupKFold(3), scoring=hl.log_score)
search.fit(X, y, groups=X.Subject)
print(search.best_params_, f"{search.best_score_:.3f}")
