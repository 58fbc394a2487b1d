"""Tune a dictionary and a metric for a nearest-neighbour classifier of digits."""

from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline

from skdropml import DropoutMetricLearner, OnlineDictionaryLearner

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

pipeline = Pipeline(
    [
        ("codes", OnlineDictionaryLearner(random_state=0)),
        ("metric", DropoutMetricLearner(random_state=0)),
        ("neighbours", KNeighborsClassifier(3)),
    ]
)
grid = {"codes__n_components": [32, 64], "codes__alpha": [5.0, "auto"]}
search = GridSearchCV(pipeline, grid, cv=3).fit(X_train, y_train)

print(f"best settings: {search.best_params_}")
print(f"test accuracy: {search.score(X_test, y_test):.1%}")
