"""Models saved by each release must load, give the same results and go on training.

A release adds its own with ``python -m tests.test_saved_models``. Old ones are never rewritten.
"""

import io
import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import skdropml
from tests.estimators import ESTIMATORS, X, every_estimator, every_learner, gram, y

FOLDER = Path(__file__).with_name("saved_models")
every_release = pytest.mark.parametrize("release", sorted(path.name for path in FOLDER.glob("*")))
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


class Recorder(pickle.Unpickler):
    def find_class(self, module, name):
        self.names.add(f"{module}.{name}")
        return super().find_class(module, name)


def assert_names_nothing_that_could_move(model):
    recorder = Recorder(io.BytesIO(pickle.dumps(model)))
    recorder.names = set()
    recorder.load()
    others = {name for name in recorder.names if not name.startswith(("numpy.", "builtins."))}
    assert others == {"skdropml._restore"}
    assert not any("random" in name for name in recorder.names)


@every_estimator
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_pickle_names_no_private_module(estimator, method):
    model = getattr(clone(estimator), method)(X, y)
    model.transform(X)
    assert_names_nothing_that_could_move(model)


def test_so_does_that_of_a_sparse_stream():
    wide = sp.csr_array(np.tile(X[:20], 130))
    assert_names_nothing_that_could_move(skdropml.DropoutMetricLearner(2).partial_fit(wide, y[:20]))


@every_learner
@pytest.mark.parametrize("size", [1, 150])
def test_a_stream_resumes_exactly_even_from_a_read_only_file(estimator, size, tmp_path):
    unbroken, resumed = clone(estimator), clone(estimator)
    for start in range(0, 4 * size, size):
        for model in unbroken, resumed:
            model.partial_fit(X[start : start + size], y[start : start + size])
        joblib.dump(resumed, tmp_path / f"{start}.joblib")
        resumed = joblib.load(tmp_path / f"{start}.joblib", mmap_mode="r")
    assert_array_equal(*(model.partial_fit(X, y).transform(X) for model in (unbroken, resumed)))


def load(release, name):
    return pickle.loads((FOLDER / release / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", [*ESTIMATORS, "stream", "dictionary_stream", "waiting_stream"])
@every_release
def test_released_models(release, name):
    model, rows, labels, expected = load(release, name)
    assert_allclose(model.transform(rows), expected, atol=1e-9)
    assert clone(model).get_params().keys() <= vars(model).keys()
    after = model.partial_fit(rows, labels).transform(rows)
    assert np.isfinite(after).all()
    assert np.allclose(after, expected) == (name == "coder")
    has_only_begun = name == "dictionary_stream"
    assert has_only_begun or np.corrcoef(gram(after).ravel(), gram(expected).ravel())[0, 1] > 0.8


@every_release
def test_a_released_pipeline(release):
    model, rows, labels, expected = load(release, "pipeline")
    assert_allclose(model.predict(rows), expected, atol=1e-6)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(rows), model.predict(rows))
    assert model.fit(rows, labels).score(rows, labels) > 0.5


class Raw(pickle.Unpickler):
    """Reads a file as it is, without the migration."""

    def find_class(self, module, name):
        return type(name, (), {}) if module == "skdropml" else super().find_class(module, name)


def old_and_new(name):
    with open(FOLDER / "0.1.0" / f"{name}.pickle", "rb") as file:
        return vars(Raw(file).load()[0]), load("0.1.0", name)[0]._state


@pytest.mark.parametrize("name", ["dictionary", "dictionary_stream"])
def test_the_migrated_state_of_a_dictionary(name):
    old, state = old_and_new(name)
    assert_equal(list(state.sums), list(old["_sums"][:2]))
    assert_equal([state.dictionary, state.mean_usage], [old["components_"], old["atom_usage_"]])
    for key in "seed", "n_seeded", "n_rows", "next_atom", "last_review":
        assert getattr(state, key) == old["_progress"][key]
    assert state.spread.auto_alpha() == pytest.approx(old["alpha_"])


@pytest.mark.parametrize("name", ["metric", "network", "projected", "stream", "waiting_stream"])
def test_the_migrated_state_of_a_metric(name):
    old, state = old_and_new(name)
    frame, solver = old["_model"]["frame"], old["_model"]["solver"]
    assert_equal(list(vars(state.model.solver).values()), list(solver.values()))
    assert_equal(list(state.model.preconditioner), [frame["basis"], frame["damping"]])
    columns = state.features.for_training(X, np.float64) * state.model.emphasis
    assert_allclose(columns, (X - frame["center"]) * frame["scale"])
    assert old["_stream"].items() <= vars(state.stream).items()
    kept = [part for part in (state.reservoir, state.reservoir and state.reservoir.waiting) if part]
    assert_equal([array for part in kept for array in part[:3]], old["_reservoir"])
    assert (state.dropout, state.rate) == (old["dropout_"], old["dropout_rate_"])


def test_a_model_from_a_later_format_is_refused():
    state = skdropml.SparseCoder().__getstate__() | {"_format_version": 99}
    with pytest.raises(ValueError, match="Upgrade skdropml"):
        skdropml.SparseCoder().__setstate__(state)


if __name__ == "__main__":
    folder = FOLDER / skdropml.__version__
    folder.mkdir(parents=True)
    models = {name: clone(estimator).fit(X, y) for name, estimator in ESTIMATORS.items()}
    models["stream"] = clone(ESTIMATORS["metric"]).set_params(memory_size=100).partial_fit(X, y)
    models["dictionary_stream"] = clone(ESTIMATORS["dictionary"]).partial_fit(X[:20])
    waiting = clone(ESTIMATORS["metric"]).set_params(n_knots=4, on_missing="ignore")
    models["waiting_stream"] = waiting.partial_fit(X[:600], y[:600]).partial_fit(X[-9:], y[-9:])
    steps = clone(ESTIMATORS["dictionary"]), skdropml.SoftNeighborsClassifier(random_state=0)
    models["pipeline"] = make_pipeline(*steps).fit(X, y)
    rows, labels = X[:64].copy(), y[:64].copy()
    for name, model in models.items():
        saved = (
            model,
            rows,
            labels,
            model.predict(rows) if name == "pipeline" else model.transform(rows),
        )
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(saved, protocol=4))
