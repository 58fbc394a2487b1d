import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skdropml import SoftNeighborsRegressor, SparseCoder
from skdropml.plotting import (
    plot_atoms,
    plot_embedding,
    plot_feature_curves,
    plot_learning_curve,
    plot_metric,
)
from tests.estimators import LEARNERS, X, every_learner, y


@pytest.fixture(autouse=True)
def off_screen():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def test_tiles_have_zero_in_the_middle_and_white_between_them():
    image = plot_atoms(SparseCoder([[2, -2], [0, 1]]), (1, 2)).images[0].get_array()
    assert_allclose(image, [[1, 0, 1, 0.5, 1]])


def test_colour_tiles_and_curves():
    assert plot_atoms(X[:5, :12], (2, 2, 3)).images[0].get_array().shape == (5, 8, 3)
    ax = plt.subplots()[1]
    assert plot_atoms(X, max_atoms=7, ax=ax) is ax
    assert len(ax.lines) == 7


@every_learner
def test_learning_curves(estimator):
    model = clone(estimator).set_params(early_stopping=True).fit(X, y)
    _, steps, held_out = plot_learning_curve(model).lines
    assert_allclose(steps.get_ydata(), model.loss_curve_)
    assert_allclose(held_out.get_ydata(), model.validation_curve_)
    assert held_out.get_xdata()[-1] == model.n_steps_


def test_the_heat_map_is_m_in_standard_units_with_the_feature_names():
    frame = pd.DataFrame(X).add_prefix("f")
    model = clone(LEARNERS["metric"]).fit(frame, y)
    ax = plot_metric(model)
    assert_allclose(
        ax.images[0].get_array(), model.get_mahalanobis_matrix() * np.outer(*2 * [X.std(axis=0)])
    )
    assert [label.get_text() for label in ax.get_yticklabels()] == list(frame)


@pytest.mark.parametrize("n_components", [1, None])
def test_both_views_show_every_row_by_class(n_components):
    model = clone(LEARNERS["metric"]).set_params(n_components=n_components).fit(X, y)
    for ax in plot_embedding(model, X, y.astype(str)):
        assert [len(points.get_offsets()) for points in ax.collections] == list(np.bincount(y))


def test_refusals():
    with pytest.raises(ValueError, match="16 entries"):
        plot_atoms(X, (3, 5))
    with pytest.raises(ValueError, match="linear"):
        plot_metric(LEARNERS["network"])
    with pytest.raises(NotFittedError):
        plot_learning_curve(LEARNERS["metric"])


def test_a_pipeline_with_outliers_and_many_classes():
    frame, labels = pd.DataFrame(X.copy()).add_prefix("f"), np.arange(len(y)) % 26
    frame.iloc[0, 0] = -9999
    model = make_pipeline(StandardScaler(), clone(LEARNERS["metric"]), KNeighborsClassifier())
    model.fit(frame, labels)
    assert plot_metric(model).get_yticklabels()[3].get_text() == "f3"
    assert len(plot_learning_curve(model).lines) == 2
    for ax in plot_embedding(model, frame, labels):
        looks = {
            (*dots.get_facecolor()[0], len(dots.get_paths()[0].vertices)) for dots in ax.collections
        }
        assert len(looks) == 26
        across = np.concatenate([dots.get_offsets().data[:, 0] for dots in ax.collections])
        assert np.subtract(*np.quantile(across, [0.9, 0.1])) > np.ptp(ax.get_xlim()) / 5


def test_a_curve_is_steep_where_its_feature_matters():
    model = SoftNeighborsRegressor(clone(LEARNERS["metric"]).set_params(n_knots=9, max_iter="auto"))
    model.fit(X[:, 3:6], X[:, 4].clip(0))
    ax = plot_feature_curves(model)[0]
    values, lengths = ax.lines[0].get_data()
    assert ax.get_xlabel() == "feature 1"
    assert np.interp(0, values, lengths) < lengths[-1] / 2
    assert len(plot_embedding(model, X[:, 3:6], X[:, 4])[1].collections) == 1
