import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from skdropml._coding.atoms import Atoms
from skdropml._coding.encoder import Encoder
from skdropml._coding.penalties import Penalty
from skdropml._coding.settings import Settings
from skdropml._common.parallel.threads import Workers
from skdropml._dictionary.chunks import code_chunk
from skdropml._dictionary.constraints import AtomConstraint, NonNegative
from skdropml._dictionary.statistics import Inertia, Statistics
from skdropml._dictionary.updates import UPDATES, coordinate_sweep, sweep_with_inertia
from tests.coding.problems import easy_problem, objective


def sums_of(X, H):
    return Statistics(H.T @ H, H.T @ X)


@pytest.mark.parametrize("algorithm", ["lasso", "fista"])
@pytest.mark.parametrize("n_atoms", [24, 200])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_sums_are_those_of_the_codes(algorithm, n_atoms, is_sparse, rng):
    (X, D), workers = easy_problem(30, n_atoms, 200 if is_sparse else 16), Workers(1)
    X *= rng.random(X.shape) < (0.03 if is_sparse else 1)
    encoder = Encoder(
        Atoms.of_unit(D), Settings(algorithm, Penalty(0.3, 0.1), max_iter=5000), workers
    )
    chunk = code_chunk(encoder, sp.csr_array(X) if is_sparse else X, workers)
    H, old = chunk.codes.to_dense(), Statistics(*(part + 1 for part in Statistics.zeros(D)))
    assert chunk.loss == pytest.approx(objective(X, D, H, 0.3, 0.1).sum())
    assert_allclose(chunk.n_uses, (H != 0).sum(axis=0))
    for found, new in zip(old.absorb(0.25, [chunk], 2.0, workers), sums_of(X, H), strict=True):
        assert_allclose(found, 0.25 + 2 * new, atol=1e-12)


@pytest.mark.parametrize("n_features", [11, 3000])
def test_a_sweep_in_blocks_is_the_atom_by_atom_formula(n_features, rng):
    X, D = easy_problem(400, 300, n_features)
    sums, expected = sums_of(X, rng.normal(size=(400, 300))), D.copy()
    for j in range(len(D)):
        expected[j] += (sums.B[j] - sums.A[j] @ expected) / sums.A[j, j]
        expected[j] /= np.linalg.norm(expected[j])
    assert_allclose(
        coordinate_sweep(D, sums, np.arange(300), AtomConstraint(), Workers(1)),
        expected,
        atol=1e-10,
    )


@pytest.mark.parametrize("constraint", [AtomConstraint(), NonNegative()])
def test_inertia_acts_as_the_sums_of_rows_that_each_used_one_atom(constraint, rng):
    (X, D), workers = easy_problem(60, 200), Workers(1)
    D = constraint.project(D)[0]
    encoder = Encoder(Atoms.of_unit(D), Settings("omp", n_nonzero=4, max_iter=99), workers)
    chunks, past = (
        [code_chunk(encoder, part, workers) for part in np.split(X, 2)],
        Inertia(rng.random(200)),
    )
    found, inertia = sweep_with_inertia(D, past.absorb(0.5, chunks, 0.1, workers), constraint.floor)
    sums = past.in_full(D).absorb(0.5, chunks, 0.1, workers)
    assert np.abs(found - D).max() > 0.1
    assert_allclose(
        found, coordinate_sweep(D, sums, np.arange(200), constraint, workers), atol=1e-12
    )
    assert_allclose(inertia.diagonal(), sums.diagonal())


@given(st.sampled_from(list(UPDATES)), st.integers(1, 40), st.integers(1, 40), st.booleans())
def test_an_update_never_raises_the_error(rule, n_atoms, n_features, positive):
    X, D = easy_problem(20, n_atoms, n_features)
    D, H = np.abs(D) if positive else D, easy_problem(20, 1, n_atoms, seed=1)[0] + 1
    new = UPDATES[rule](
        D,
        sums_of(X, H),
        np.arange(n_atoms),
        NonNegative() if positive else AtomConstraint(),
        Workers(1),
    )
    assert_allclose(np.linalg.norm(new, axis=1), 1)
    assert not positive or (new >= 0).all()
    assert np.linalg.norm(X - H @ new) <= np.linalg.norm(X - H @ D) * (1 + 1e-12)
