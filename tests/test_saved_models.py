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
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import skdropml
from tests.estimators import ESTIMATORS, X, every_estimator, every_learner, gram, y

FOLDER = Path(__file__).with_name("saved_models")


class Recorder(pickle.Unpickler):
    def find_class(self, module, name):
        self.names.add(f"{module}.{name}")
        return super().find_class(module, name)


def assert_names_only_its_public_class(model):
    recorder = Recorder(io.BytesIO(pickle.dumps(model)))
    recorder.names = set()
    recorder.load()
    others = {name for name in recorder.names if not name.startswith(("numpy.", "builtins."))}
    assert others == {f"skdropml.{type(model).__name__}"}
    assert not any("random" in name for name in recorder.names)


@every_estimator
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_pickle_names_only_public_classes(estimator, method):
    model = getattr(clone(estimator), method)(X, y)
    model.transform(X)
    assert_names_only_its_public_class(model)


def test_so_does_that_of_a_sparse_stream():
    wide = sp.csr_array(np.tile(X[:20], 130))
    assert_names_only_its_public_class(skdropml.DropoutMetricLearner(2).partial_fit(wide, y[:20]))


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


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", [*ESTIMATORS, "stream"])
@pytest.mark.parametrize("release", sorted(path.name for path in FOLDER.glob("*")))
def test_released_models(release, name):
    model, rows, labels, expected = pickle.loads((FOLDER / release / f"{name}.pickle").read_bytes())
    assert_allclose(model.transform(rows), expected, atol=1e-9)
    assert clone(model).get_params().keys() <= vars(model).keys()
    after = model.partial_fit(rows, labels).transform(rows)
    assert np.isfinite(after).all()
    assert np.allclose(after, expected) == (name == "coder")
    assert np.corrcoef(gram(after).ravel(), gram(expected).ravel())[0, 1] > 0.8


def test_a_model_from_a_later_format_is_refused():
    state = skdropml.SparseCoder().__getstate__() | {"_format_version": 99}
    with pytest.raises(ValueError, match="Upgrade skdropml"):
        skdropml.SparseCoder().__setstate__(state)


if __name__ == "__main__":
    folder = FOLDER / skdropml.__version__
    folder.mkdir(parents=True)
    models = {name: clone(estimator).fit(X, y) for name, estimator in ESTIMATORS.items()}
    models["stream"] = clone(ESTIMATORS["metric"]).set_params(memory_size=100).partial_fit(X, y)
    rows, labels = X[:64].copy(), y[:64].copy()
    for name, model in models.items():
        saved = model, rows, labels, model.transform(rows)
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(saved, protocol=4))
