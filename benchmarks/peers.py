"""The peers behind one convention. Each returns its seconds and its result, rows as samples.

Conversions to and from a peer's own layout are not timed.
"""

import pickle
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from joblib import cpu_count

from benchmarks.report import best_time, timed

THREADS = cpu_count()


def spams_codes(function, X, D, *others, **keywords):
    import spams

    arguments = [np.asfortranarray(np.nan_to_num(X).T), np.asfortranarray(D.T, X.dtype), *others]
    if function.endswith("Mask"):
        arguments.append(np.asfortranarray(~np.isnan(X).T))
    seconds, codes = best_time(getattr(spams, function), *arguments, numThreads=THREADS, **keywords)
    return seconds, codes.T.toarray()


def spams_dictionary(X, n_atoms, alpha, n_batches, function="trainDL", **settings):
    import spams

    settings |= {"K": n_atoms, "iter": n_batches, "batchsize": 512, "numThreads": THREADS}
    settings |= {"lambda1": alpha} if alpha else {}
    settings |= {"verbose": False} if function == "trainDL" else {}
    columns = sp.csc_matrix(X.T) if sp.issparse(X) else np.asfortranarray(X.T)
    seconds, D = timed(getattr(spams, function), columns, **settings)
    return seconds, D.T


def spams_group_lasso(X, D, alpha, group_size):
    import spams

    start = np.zeros((len(D), len(X)), order="F")
    settings = {
        "loss": "square",
        "regul": "group-lasso-l2",
        "size_group": group_size,
        "lambda1": alpha,
    }
    settings |= {"tol": 1e-6, "it0": 10, "max_it": 2000, "numThreads": THREADS}
    seconds, codes = timed(
        spams.fistaFlat, np.asfortranarray(X.T), np.asfortranarray(D.T), start, **settings
    )
    return seconds, codes.T


def spams_archetypes(X, n_atoms):
    import spams

    # It reports each step on standard output, whatever it is asked.
    seconds, atoms = timed(
        spams.archetypalAnalysis, np.asfortranarray(X.T), n_atoms, numThreads=THREADS
    )
    return seconds, atoms.T


def sklearn_codes(X, D, algorithms, **keywords):
    """Take the fastest of some algorithms, with one job or all."""
    from sklearn.decomposition import sparse_encode

    runs = [
        best_time(sparse_encode, X, D, algorithm=algorithm, n_jobs=n_jobs, budget=0.2, **keywords)
        for algorithm in algorithms
        for n_jobs in (1, THREADS)
    ]
    return min(runs, key=lambda run: run[0])


def dictlearn_omp(X, D, n_nonzero):
    from dictlearn import sparse_encode

    return best_time(sparse_encode, X, D, algorithm="omp", n_nonzero_coefs=n_nonzero)


def old_peer(python, name, *arguments):
    """Fit a metric learner that needs an older scikit-learn. Return its seconds and its L."""
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder, "exchange.pickle")
        exchange.write_bytes(pickle.dumps(arguments))
        subprocess.run(
            [python, Path(__file__).with_name("old_peers.py"), name, exchange], check=True
        )
        return pickle.loads(exchange.read_bytes())
