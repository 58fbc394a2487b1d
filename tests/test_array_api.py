"""Values on other array libraries, against NumPy's. PyTorch and CuPy join if they are installed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import clone
from sklearn.utils import _array_api

from skdropml import DropoutMetricLearner, OnlineDictionaryLearner, SparseCoder, sparse_encode
from skdropml._common.arrays import device, namespace, to_numpy
from skdropml._metric.dropout import RULES
from tests.coding.problems import easy_problem, objective, options
from tests.dictionary.planted import mean_objective, planted
from tests.estimators import ESTIMATORS, X, every_estimator, gram, y


@pytest.fixture(params=["array_api_strict", "torch", "torch:cuda", "cupy"])
def move(request):
    name, _, where = request.param.partition(":")
    library = pytest.importorskip(name)
    if where and not library.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    # On its second device, array-api-strict refuses any silent conversion to NumPy.
    where = library.Device("device1") if name == "array_api_strict" else where
    with config_context(array_api_dispatch=True):
        yield lambda array: library.asarray(np.array(array), **({"device": where} if where else {}))


def back(result, like):
    assert (type(result), device(result), result.dtype) == (type(like), device(like), like.dtype)
    return to_numpy(result)


@pytest.mark.parametrize("algorithm", ["lasso", "ista", "fista", "omp", "ormp", "threshold"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("has_holes", [False, True])
def test_codes(algorithm, dtype, has_holes, move):
    X, D = easy_problem()
    X, D = X.astype(dtype), D * np.linspace(0.5, 2, len(D))[:, None]
    X[0] = 0
    if has_holes:
        X[1], X[::2, :3] = np.nan, np.nan
    coder = SparseCoder(D, **options(algorithm), on_missing="ignore", split_sign=True)
    expected, rows = coder.transform(X), move(X)
    codes = coder.transform(rows)
    assert_allclose(back(codes, rows), expected, atol=2e-3 if dtype == np.float32 else 1e-4)
    assert_allclose(
        back(coder.inverse_transform(codes), rows), coder.inverse_transform(expected), atol=2e-3
    )
    assert coder.score(rows) == pytest.approx(coder.score(X), abs=1e-3)


def test_the_lasso_reaches_its_stated_tolerance(move):
    X, D = easy_problem()
    exact, found = sparse_encode(X, D, alpha=0.2), sparse_encode(move(X), move(D), alpha=0.2)
    assert_allclose(objective(X, D, to_numpy(found), 0.2), objective(X, D, exact, 0.2), rtol=1e-7)


@pytest.mark.parametrize("keywords", [{"max_error": 1.5}, {"n_nonzero_coefs": 16}], ids=str)
def test_pursuits_stop_as_on_the_cpu(keywords, move):
    X, D = easy_problem()
    X[:3], D[1], D[2] = D[3:6] - 2 * D[6:9], 0, 0
    found = sparse_encode(move(X), D, algorithm="omp", **keywords)
    assert_allclose(to_numpy(found), sparse_encode(X, D, algorithm="omp", **keywords), atol=1e-8)


@pytest.mark.parametrize(
    "parameters", [{}, {"n_nonzero_coefs": 3}, {"dict_update": "gradient"}], ids=str
)
def test_dictionary_learning(parameters, move):
    X, D = planted(600, 12)
    start = D + 0.15 * np.random.default_rng(1).normal(size=D.shape)
    learner = OnlineDictionaryLearner(dict_init=start, max_iter=8, random_state=0, **parameters)
    expected, rows = mean_objective(clone(learner).fit(X), X), move(X)
    back(learner.fit(rows).partial_fit(rows).components_, rows)
    with pytest.raises(ValueError, match="same namespace"):
        learner.transform(X)
    with config_context(array_api_dispatch=False):
        learner.components_ = to_numpy(learner.components_)
        assert mean_objective(learner, X) == pytest.approx(expected, rel=0.01, abs=1e-3)


@pytest.mark.parametrize(
    "parameters",
    [
        *({"dropout": rule} for rule in filter(None, RULES)),
        {"hidden_layer_sizes": (8,)},
        {"n_knots": 4, "on_missing": "ignore"},
    ],
    ids=str,
)
def test_metric_learning(parameters, move):
    learner, rows = DropoutMetricLearner(max_iter=2, random_state=0, **parameters), move(X)
    on_host = clone(learner).fit(X, y)
    found = gram(back(learner.fit(rows, move(y)).transform(rows), rows))
    assert learner.score(rows, y) == pytest.approx(on_host.score(X, y), abs=0.04)
    # A GPU library draws its own masks on M, so there only their effect is alike.
    if learner.solver_ == "factored" or "strict" in type(rows).__module__:
        expected = gram(on_host.transform(X))
        assert_allclose(found, expected, atol=5e-3 * expected.max())


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("partial_fit", [y]),
        ("fit_triplets", [np.arange(600).reshape(-1, 3)]),
        ("fit_pairs", [np.arange(600).reshape(-1, 2), y[:300] > 1]),
    ],
)
def test_other_ways_to_learn_a_metric(method, arguments, move):
    learner, rows = DropoutMetricLearner(max_iter=2, random_state=0), move(X)
    expected = gram(getattr(clone(learner), method)(X, *arguments).transform(X))
    getattr(learner, method)(rows, *map(move, arguments))
    assert_allclose(gram(back(learner.transform(rows), rows)), expected, atol=5e-3 * expected.max())


@every_estimator
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_device_without_float64(estimator, method):
    xp = pytest.importorskip("array_api_strict")
    rows = xp.asarray(X.astype(np.float32), device=xp.Device("no_float64"))
    expected = getattr(clone(estimator), method)(X.astype(np.float32), y).score(X, y)
    with config_context(array_api_dispatch=True):
        model = getattr(clone(estimator), method)(rows, y)
        back(model.transform(rows), rows)
        assert model.score(rows, y) == pytest.approx(expected, abs=0.05)


@every_estimator
def test_a_model_follows_move_estimator_to(estimator, move):
    if not hasattr(_array_api, "move_estimator_to"):
        pytest.skip("This scikit-learn cannot move estimators")
    model, rows = clone(estimator).fit(X, y), move(X)
    moved = _array_api.move_estimator_to(model, namespace(rows), device(rows))
    assert_allclose(back(moved.transform(rows), rows), model.transform(X), atol=5e-3)


def test_jax_is_refused_by_name():
    rows = pytest.importorskip("jax.numpy").asarray(X)
    with config_context(array_api_dispatch=True), pytest.raises(TypeError, match="JAX"):
        SparseCoder().fit_transform(rows)
    assert_allclose(SparseCoder().fit_transform(rows), SparseCoder().fit_transform(X), atol=1e-5)


def test_bfloat16_in_torch_gives_float32():
    torch = pytest.importorskip("torch")
    rows = torch.asarray(X.copy()).bfloat16()
    for dispatch in False, True:
        with config_context(array_api_dispatch=dispatch):
            for estimator in ESTIMATORS.values():
                assert to_numpy(clone(estimator).fit_transform(rows, y)).dtype == np.float32


def test_fista_converges_where_products_are_coarse_as_with_tf32_in_torch():
    torch = pytest.importorskip("torch")

    class Coarse(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ in ("matmul", "__matmul__"):
                args = [part.half().float() for part in args]  # ten bits, as TF32 has
            return function(*args, **(kwargs or {}))

    X, D = easy_problem()
    with config_context(array_api_dispatch=True), Coarse():
        found = sparse_encode(torch.asarray(X).float(), D, alpha=0.2).numpy()
    assert_allclose(
        objective(X, D, found, 0.2), objective(X, D, sparse_encode(X, D, alpha=0.2), 0.2), rtol=0.01
    )


@pytest.mark.parametrize(
    "options",
    [{"penalty_weights": np.arange(24) % 3 + 1}, {"groups": np.arange(24) // 3}],
    ids="+".join,
)
def test_weights_and_groups_run_and_bounds_are_refused_by_name(options, move):
    X, D = easy_problem()
    found = to_numpy(sparse_encode(move(X), D, alpha=0.3, **options))
    assert_allclose(found, sparse_encode(X, D, alpha=0.3, **options), atol=2e-3)
    with pytest.raises(ValueError, match="sum_to_one runs only"):
        sparse_encode(move(X), D, sum_to_one=True)


@pytest.mark.parametrize(
    ("learner", "most"),
    [
        (OnlineDictionaryLearner(64), 8),
        (OnlineDictionaryLearner(64, n_nonzero_coefs=3), 6),
        (DropoutMetricLearner(dropout="l1", dropout_rate=0.001), 6),
    ],
    ids=["lasso", "pursuit", "metric"],
)
def test_a_step_in_torch_makes_few_transfers(learner, most, rng):
    torch, transfers = pytest.importorskip("torch"), []

    class Counting(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            is_upload = function.__name__ == "asarray" and not torch.is_tensor(args[0])
            transfers.append(is_upload or function.__name__ in ("cpu", "__float__", "__bool__"))
            return function(*args, **(kwargs or {}))

    rows = torch.asarray(rng.normal(size=(5120, 32))).float()
    with config_context(array_api_dispatch=True), Counting():
        fitted = (
            clone(learner).set_params(max_iter=6, random_state=0).fit(rows, np.arange(5120) % 2)
        )
    assert 1 <= sum(transfers) / fitted.n_steps_ <= most
