import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from sklearn import config_context, get_config
from sklearn.base import clone

from skdropml import OnlineDictionaryLearner, sparse_encode
from skdropml._common import blocks
from tests.dictionary.planted import mean_objective, planted
from tests.estimators import ESTIMATORS, X, every_estimator, y
from tests.metric.data import error, halves, hidden_classes, identities, learner

UNEVEN = (300, 0, 1, 399, 0), (9, 7)


@pytest.fixture(scope="module", autouse=True)
def client():
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster) as client:
        yield client


@every_estimator
def test_transform_is_lazy_and_equals_the_local_result(estimator):
    model = clone(estimator).fit(X, y)
    expected, lazy = model.transform(X), model.transform(da.from_array(X, chunks=UNEVEN))
    assert isinstance(lazy, da.Array)
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    model.fit(X[:50] + 1, y[:50])
    assert_allclose(lazy.compute(), expected, atol=1e-12)


def test_the_other_methods_of_a_coder():
    coder, rows = clone(ESTIMATORS["coder"]), da.from_array(X, chunks=UNEVEN)
    expected = coder.fit(rows).transform(X)
    assert coder.score(rows) == pytest.approx(coder.score(X))
    assert_allclose(
        coder.inverse_transform(coder.transform(rows)), expected @ coder.dictionary, atol=1e-12
    )
    unknown_sizes = rows[rows[:, 0] > 0]
    assert_allclose(
        sparse_encode(unknown_sizes, coder.dictionary, alpha=0.3), expected[X[:, 0] > 0], atol=1e-12
    )
    sparse = coder.set_params(sparse_output=True).transform(rows).compute()
    assert sp.issparse(sparse)
    assert_allclose(sparse.toarray(), expected, atol=1e-12)


def test_dictionary_learning_survives_the_loss_of_a_worker(client):
    X, _ = planted(6000, noise=0.05)
    rows = da.from_array(X[np.argsort(X[:, 0])], chunks=((2500, 0, 10, 1500, 1990), 10))
    local = OnlineDictionaryLearner(30, alpha=0.3, random_state=0)

    def kill_a_worker(model):
        if model.n_steps_ == 5:
            client.restart_workers(list(client.nthreads())[:1])

    remote = clone(local).set_params(callback=kill_a_worker).fit(rows)
    assert mean_objective(remote, X) < 1.01 * mean_objective(local.fit(X), X)
    assert remote.partial_fit(rows).n_steps_ > 5


def test_metric_learning_on_blocks_sorted_by_class_gathers_only_parts(monkeypatch):
    X, y, *test = halves(*hidden_classes(8000))
    X, y = X[np.argsort(y)], np.sort(y)
    sizes, compute = [], blocks.compute_per_block

    def spy(*arguments):
        result = compute(*arguments)
        sizes.append(len(result))
        return result

    monkeypatch.setattr(blocks, "compute_per_block", spy)
    remote = learner().fit(da.from_array(X, chunks=(1000, 10)), da.from_array(y, chunks=700))
    assert max(sizes) <= len(X) / 2
    assert error(remote, X, y, *test) < 1.1 * error(learner().fit(X, y), X, y, *test)


@every_estimator
def test_nan_in_a_block_is_refused(estimator):
    rows = da.from_array(np.where(X > 2.5, np.nan, X), chunks=(200, 16))
    with pytest.raises(ValueError, match="NaN"):
        clone(estimator).fit_transform(rows, y).compute()


def test_masked_blocks_have_missing_entries():
    masked = np.ma.masked_equal(np.where(X > 2, -9999, X), -9999)
    coder = clone(ESTIMATORS["coder"]).set_params(on_missing="ignore")
    codes = coder.transform(da.from_array(masked, chunks=(200, 9)))
    assert_allclose(codes.compute(), coder.transform(masked), atol=1e-12)


def test_sparse_blocks_of_any_format_and_the_configured_sparse_class():
    coder = clone(ESTIMATORS["coder"]).set_params(sparse_output=True)
    rows = da.from_array(X, chunks=(200, 16)).map_blocks(sp.coo_matrix)
    assert_allclose(
        coder.transform(rows).compute().toarray(), coder.transform(X).toarray(), atol=1e-12
    )
    if "sparse_interface" in get_config():
        with config_context(sparse_interface="sparray"):
            lazy = coder.transform(rows)
        assert type(lazy.blocks[0].compute()) is sp.csr_array


def test_a_dask_frame_with_reordered_columns_is_refused():
    frames = pytest.importorskip("dask.dataframe")
    frame = pd.DataFrame(X).add_prefix("f")
    coder = clone(ESTIMATORS["coder"]).fit(frame)
    with pytest.raises(ValueError, match="same order"):
        coder.transform(frames.from_pandas(frame.iloc[:, ::-1], npartitions=2))


def test_small_classes_stay_together_in_the_shards():
    X, y = identities(3500)
    model = learner().fit(da.from_array(X[:6000], chunks=(1000, 16)), y[:6000])
    assert model.score(X[6000:], y[6000:]) > 0.95
