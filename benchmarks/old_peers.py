"""Fits a peer that needs scikit-learn 1.5. It is run as a script, by that environment's Python."""

import pickle
import sys
import time
import types
import warnings
from pathlib import Path

import scipy.optimize


def make_pylmnn():
    # PyLMNN imports GPyOpt for a search that is not used here, and hands SciPy a 2-D start.
    for name in "GPyOpt", "GPyOpt.methods":
        sys.modules[name] = types.SimpleNamespace(BayesianOptimization=None)
    minimize = scipy.optimize.minimize
    scipy.optimize.minimize = lambda x0, **keywords: minimize(x0=x0.ravel(), **keywords)
    from pylmnn import LargeMarginNearestNeighbor

    return LargeMarginNearestNeighbor(n_neighbors=3, random_state=0)


def make(name):
    if name == "PyLMNN":
        return make_pylmnn()
    import metric_learn

    return getattr(metric_learn, name)(random_state=0)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    learner, exchange = make(sys.argv[1]), Path(sys.argv[2])
    arguments = pickle.loads(exchange.read_bytes())
    start = time.perf_counter()
    learner.fit(*arguments)
    exchange.write_bytes(pickle.dumps((time.perf_counter() - start, learner.components_)))
