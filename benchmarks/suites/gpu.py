"""The array API path on a GPU, beside our CPU path and orthogonal-matching-pursuit-gpu."""

import numpy as np
import torch
from orthogonal_matching_pursuit_gpu import run_omp
from sklearn import config_context
from sklearn.base import clone

from benchmarks import datasets
from benchmarks.judges import squared_error
from benchmarks.report import best_time, header, row, selected
from skdropml import DropoutMetricLearner, OnlineDictionaryLearner, SparseCoder


def _on_gpu(function, *arguments, **keywords):
    def finished():
        result = function(*arguments, **keywords)
        torch.cuda.synchronize()
        return result

    with config_context(array_api_dispatch=True):
        return best_time(finished, budget=0.5)


def _pursuit(name, X, D, n_nonzero):
    coder = SparseCoder(D, transform_n_nonzero_coefs=n_nonzero)
    rows, atoms = (torch.asarray(array, device="cuda") for array in (X, D))
    cpu, _ = best_time(coder.transform, X, budget=0.5)
    ours = _on_gpu(coder.set_params(dictionary=atoms).transform, rows)
    peer = _on_gpu(
        run_omp, atoms.T, rows, n_nonzero_coefs=n_nonzero, normalize=False, fit_intercept=False
    )
    errors = [squared_error(X, D, codes.cpu().numpy()) for _, codes in (ours, peer)]
    row(
        name,
        X.dtype,
        n_nonzero,
        len(X) / ours[0],
        peer[0] / ours[0],
        cpu / ours[0],
        f"{errors[0] / errors[1]:.4f}",
    )


def gpu(options):
    print(f"\n{torch.cuda.get_device_name()}")
    header(
        "OMP on",
        "dtype",
        "non-zeros",
        "rows a second",
        "× peer",
        "× our CPU",
        "squared error / peer",
    )
    for name in selected(["patch8", "patch16", "patch28"], options):
        X, D, alpha = datasets.coding_workload(name, options.data)
        for dtype in np.float32, np.float64:
            for n_nonzero in 10, 32:
                _pursuit(name, X.astype(dtype), D.astype(dtype), n_nonzero)

    X = X[:50_000].astype(np.float32)
    y = (X @ D[:10].T).argmax(axis=1)
    header(f"float32, {name}", "GPU, s", "× our CPU")
    for title, model, method in (
        ("lasso", SparseCoder(D, transform_alpha=alpha), "fit_transform"),
        ("dictionary, lasso", OnlineDictionaryLearner(len(D), batch_size=8192, max_iter=2), "fit"),
        (
            "dictionary, OMP",
            OnlineDictionaryLearner(len(D), n_nonzero_coefs=10, batch_size=8192, max_iter=2),
            "fit",
        ),
        ("linear metric", DropoutMetricLearner(), "fit"),
        (
            "network",
            DropoutMetricLearner(hidden_layer_sizes=(2048,), batch_size=2048, max_iter=2),
            "fit",
        ),
    ):
        cpu, _ = best_time(getattr(clone(model), method), X, y, budget=0.5)
        seconds, _ = _on_gpu(getattr(model, method), torch.asarray(X, device="cuda"), y)
        row(title, seconds, cpu / seconds)
