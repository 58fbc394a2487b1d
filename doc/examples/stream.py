"""Learn a dictionary and a metric from chunks of 50 digits, of which five classes come late."""

import pickle

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.utils import gen_batches

from skdropml import DropoutMetricLearner, OnlineDictionaryLearner
from skdropml.plotting import plot_learning_curve

X, y = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(X, y, stratify=y, random_state=0)
dictionary = OnlineDictionaryLearner(48, forgetting=0.5, random_state=0)
metric = DropoutMetricLearner(16, memory_size=500, random_state=0)

for name, rows in ("digits 0 to 4", y < 5), ("all digits", y >= 0):
    for chunk in 3 * list(gen_batches(rows.sum(), 50)):
        dictionary.partial_fit(X[rows][chunk])
        metric.partial_fit(X[rows][chunk], y[rows][chunk])
    r2, accuracy = dictionary.score(X_test), metric.score(X_test, y_test)
    print(f"after {name}: R² of hidden pixels {r2:.2f}, 1-NN accuracy {accuracy:.1%}")
    # A stream can be saved and taken up again at any point.
    dictionary, metric = pickle.loads(pickle.dumps((dictionary, metric)))

_, axes = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
plot_learning_curve(dictionary, ax=axes[0]).set_title("dictionary")
plot_learning_curve(metric, ax=axes[1]).set_title("metric")
plt.show()
