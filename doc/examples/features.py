"""Give a linear classifier sparse codes in place of pixels."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifierCV
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from skdropml import OnlineDictionaryLearner
from skdropml.plotting import plot_atoms

X, y = load_digits(return_X_y=True)
learner = OnlineDictionaryLearner(200, positive_code=True, random_state=0)
classifier = RidgeClassifierCV([1, 10, 100, 1000])

for name, model in ("pixels", classifier), ("codes", make_pipeline(learner, classifier)):
    print(f"{name}: {cross_val_score(model, X, y).mean():.1%} accuracy")

plot_atoms(learner.fit(X), (8, 8), n_columns=20)
plt.show()
