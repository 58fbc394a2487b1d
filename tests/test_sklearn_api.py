import copy
import inspect

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import parametrize_with_checks

import skdropml
from skdropml import (
    DropoutMetricLearner,
    OnlineDictionaryLearner,
    SoftNeighborsClassifier,
    SoftNeighborsRegressor,
    SparseCoder,
)
from tests.estimators import LEARNERS, X, every_estimator, every_learner, fit_transform, y

DEFAULTS = [SparseCoder(), OnlineDictionaryLearner(), DropoutMetricLearner()]
VARIANTS = [
    SoftNeighborsClassifier(),
    SoftNeighborsRegressor(),
    OnlineDictionaryLearner(on_missing="ignore", max_iter=3),
    DropoutMetricLearner(dropout="trace", max_iter=3),
    DropoutMetricLearner(hidden_layer_sizes=(8,), max_iter=3),
]


@parametrize_with_checks(DEFAULTS + VARIANTS)
def test_check_estimator(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
@pytest.mark.parametrize("estimator", DEFAULTS, ids=str)
@pytest.mark.parametrize(
    "check",
    [
        "check_param_validation",
        "check_dataframe_column_names_consistency",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_get_feature_names_out_error",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
    ],
)
def test_checks_that_check_estimator_leaves_out(estimator, check):
    getattr(estimator_checks, check)(type(estimator).__name__, clone(estimator))


def test_a_grid_search_over_a_pipeline_in_two_processes():
    X, y = load_digits(return_X_y=True)
    steps = OnlineDictionaryLearner(random_state=0), DropoutMetricLearner(random_state=0)
    pipeline = make_pipeline(*steps, KNeighborsClassifier(3))
    grid = {"onlinedictionarylearner__n_components": [2, 32]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2).fit(X[::2], y[::2])
    assert search.best_params_ == {"onlinedictionarylearner__n_components": 32}
    assert search.score(X[1::2], y[1::2]) > 0.94


@every_estimator
def test_results_do_not_depend_on_n_jobs(estimator):
    wide = np.tile(X, 20) if "dictionary" not in estimator.get_params() else X
    wide = wide + np.random.default_rng(0).normal(size=wide.shape)
    assert_array_equal(
        fit_transform(estimator, wide, n_jobs=1), fit_transform(estimator, wide, n_jobs=3)
    )


@every_estimator
def test_integers_in_any_layout_give_the_result_of_clean_floats(estimator):
    whole = (4 * X).round()
    expected = fit_transform(estimator, whole)
    for form in whole.astype(np.int16, order="F"), whole.tolist(), np.repeat(whole, 2, 0)[::2]:
        assert_array_equal(fit_transform(estimator, form), expected)


def interrupt(learner):
    raise KeyboardInterrupt


@every_learner
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_failed_call_loses_nothing(estimator, method):
    disturbed, calm = (clone(estimator).partial_fit(X[:300], y[:300]) for _ in range(2))
    with pytest.raises(ValueError, match="NaN"):
        getattr(disturbed, method)(np.vstack([X[1:], np.full(16, np.nan)]), y)
    disturbed.callback = interrupt
    with pytest.raises(KeyboardInterrupt):
        getattr(disturbed, method)(X, y)
    disturbed.callback = None
    assert disturbed.loss_curve_ == calm.loss_curve_
    assert_array_equal(disturbed.transform(X), calm.transform(X))
    assert_array_equal(*(model.partial_fit(X, y).transform(X) for model in (disturbed, calm)))


@every_learner
def test_parameters_are_checked_in_every_call(estimator):
    model = clone(estimator).partial_fit(X, y)
    bad = {"forgetting": 1.5} if hasattr(model, "forgetting") else {"dropout": "unit"}
    with pytest.raises(ValueError, match=next(iter(bad))):
        model.set_params(**bad).partial_fit(X, y)


@every_learner
def test_training_a_shallow_copy_leaves_the_original_alone(estimator):
    model, twin = (clone(estimator).partial_fit(X[:300], y[:300]) for _ in range(2))
    copy.copy(model).partial_fit(X[300:], y[300:])
    assert model.loss_curve_ == twin.loss_curve_
    assert_array_equal(*(own.partial_fit(X, y).transform(X) for own in (model, twin)))


@pytest.mark.parametrize("name", ["dictionary", "metric", "projected"])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_training_goes_on_from_components_set_by_hand(name, method, rng):
    model = clone(LEARNERS[name]).fit(X, y).set_params(warm_start=True, max_iter=1)
    edit = rng.normal(size=model.components_.shape) * np.abs(model.components_).mean()
    before, model.components_ = model.components_, edit.copy()
    found = getattr(model, method)(X[:64], y[:64]).components_
    likeness = np.corrcoef(
        [(L if name == "dictionary" else L.T @ L).ravel() for L in (found, edit, before)]
    )[0]
    assert likeness[1] > max(0.6, likeness[2])


@pytest.mark.parametrize("name", skdropml.__all__)
def test_the_source_can_be_shown(name):
    assert f" {name}(" in inspect.getsource(getattr(skdropml, name))
