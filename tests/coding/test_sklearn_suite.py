"""scikit-learn's own tests of its coder, run from the installed package on ours."""

import inspect
import itertools

import pytest
from sklearn.decomposition.tests import test_dict_learning as suite

import skdropml

# It demands a refusal where we give an answer.
ANSWERED = ("test_sparse_encode_unavailable_positivity", {"algo": "omp"})
# Early versions of these read fitted attributes before fitting, which scikit-learn has given up.
OUTDATED = ()
if hasattr(suite.SparseCoder, "n_components_"):
    OUTDATED = "test_sparse_coder_estimator_clone", "test_sparse_coder_n_features_in"


def cases():
    for name, test in inspect.getmembers(suite, inspect.isfunction):
        if name.startswith(("test_sparse_", "test_max_iter", "test_unknown_method")):
            marks = [m for m in getattr(test, "pytestmark", []) if m.name == "parametrize"]
            for values in itertools.product(*(mark.args[1] for mark in marks)):
                arguments = dict(zip((mark.args[0] for mark in marks), values, strict=True))
                if (name, arguments) != ANSWERED and name not in OUTDATED:
                    yield pytest.param(test, arguments, id=f"{name}{list(values)}")


@pytest.mark.parametrize(("test", "arguments"), list(cases()))
def test_with_our_names_patched_in(test, arguments, monkeypatch):
    monkeypatch.setattr(suite, "SparseCoder", skdropml.SparseCoder)
    monkeypatch.setattr(suite, "sparse_encode", skdropml.sparse_encode)
    test(**arguments)


def test_the_suite_has_not_shrunk():
    assert len(list(cases())) >= 35
