"""Archetypes, sparse atoms, and the further penalties in training."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from skdropml import OnlineDictionaryLearner, sparse_encode
from tests.coding.problems import unit
from tests.dictionary.planted import planted, recovered
from tests.memory import peak_bytes


def learner(*arguments, **parameters):
    return OnlineDictionaryLearner(*arguments, random_state=0, **parameters)


@pytest.mark.parametrize("route", ["fit", "stream", "float32", "CSR", "gaps"])
def test_archetypes_are_the_planted_corners_in_the_units_of_the_data(route, rng):
    corners = 1000 + 300 * rng.normal(size=(4, 12))
    X = rng.dirichlet(np.full(4, 0.3), 3000) @ corners + rng.normal(size=(3000, 12))
    model = learner(4, sum_to_one=True, on_missing="ignore")
    if route == "stream":
        for chunk in 4 * np.split(X, 6):
            model.partial_fit(chunk)
    else:
        holed = np.where(rng.random(X.shape) < 0.1, np.nan, X)
        model.fit(
            {"float32": X.astype(np.float32), "CSR": sp.csr_array(X), "gaps": holed}.get(route, X)
        )
    distances = np.linalg.norm(corners[:, None] - model.components_, axis=2)
    assert distances.min(axis=1).max() < 60  # They are 1,500 apart.
    assert_allclose(model.transform(X).sum(axis=1), 1)
    if route != "gaps":
        assert_allclose(
            sparse_encode(model.components_, X, sum_to_one=True) @ X, model.components_, rtol=1e-5
        )


@pytest.mark.parametrize("positive", [False, True])
def test_sparse_atoms_are_recovered(positive, rng):
    D = unit(np.kron(np.eye(8), np.ones(5)) * rng.uniform(0.5, 1, (8, 40)))
    X = (rng.exponential(size=(2000, 8)) * (rng.random((2000, 8)) < 0.4)) @ D
    model = learner(8, atom_n_nonzero=5, positive_dict=positive).fit(
        X + 0.05 * rng.normal(size=X.shape)
    )
    assert (np.count_nonzero(model.components_, axis=1) <= 5).all()
    assert recovered(D, model) == 1


@pytest.mark.parametrize(
    "options",
    [{"groups": np.arange(30) // 3}, {"penalty_weights": np.arange(30) % 3}],
    ids="+".join,
)
def test_training_lowers_the_objective_with_its_own_penalty(options):
    X, _ = planted(300)
    model = learner(30, alpha=0.3, batch_size=None, max_iter=0, **options).fit(X)
    H = model.transform(X)
    sizes = (
        np.linalg.norm(H.reshape(300, 10, 3), axis=2)
        if "groups" in options
        else np.abs(H) * options["penalty_weights"]
    )
    losses = model.set_params(max_iter=8).fit(X).loss_curve_
    start = learner(30, alpha=0.3, batch_size=None, max_iter=0, **options).fit(X).components_
    assert losses[0] == pytest.approx(
        (np.square(X - H @ start).sum() / 2 + 0.3 * sizes.sum()) / 300
    )
    assert (np.diff(losses) < 0).all()


def test_sparse_rows_are_not_made_dense():
    X = sp.random_array((1024, 20_000), density=0.002, format="csr", rng=0)
    model = learner(8, alpha=0.05, max_iter=1, positive_code=True, positive_dict=True).fit(X)
    assert peak_bytes(lambda: model.fit(X)) < 512 * 20_000 * 8 / 2
    narrow = X[:, :500]
    assert_allclose(
        model.fit(narrow).components_, model.fit(narrow.toarray()).components_, atol=1e-9
    )
