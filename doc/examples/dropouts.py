"""Compare the dropouts on a small, wide set: 150 digits, with 64 more columns of noise."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import StratifiedShuffleSplit, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from skdropml import DropoutMetricLearner
from skdropml.plotting import plot_embedding

X, y = load_digits(return_X_y=True)
X = np.hstack([X, np.random.default_rng(0).normal(0, X.std(), X.shape)])
splits = StratifiedShuffleSplit(5, train_size=150, random_state=0)

# Each dropout stands after its own solver without one.
on_matrix = ["frobenius", "l1", "structured_frobenius", "structured_l1", "trace"]
choices = [("factored", None), ("factored", "units"), ("projected", None)]
steps = {"Euclidean": "passthrough"}
for solver, dropout in choices + [("projected", dropout) for dropout in on_matrix]:
    steps[f"{solver}, {dropout}"] = DropoutMetricLearner(
        solver=solver, dropout=dropout, random_state=0
    )

errors = {}
for name, step in steps.items():
    scores = cross_val_score(make_pipeline(step, KNeighborsClassifier(3)), X, y, cv=splits)
    errors[name] = 100 * (1 - scores.mean())
    print(f"{name:32} {errors[name]:5.1f}% error")

_, (bars, *views) = plt.subplots(1, 3, figsize=(13, 3.8), layout="constrained")
bars.barh(list(errors)[::-1], list(errors.values())[::-1])
bars.set_xlabel("3-NN error, %")
train, test = next(splits.split(X, y))
plot_embedding(steps["factored, units"].fit(X[train], y[train]), X[test], y[test], ax=views)
plt.show()
