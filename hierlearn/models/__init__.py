"""One file a model: its family and a thin estimator."""
