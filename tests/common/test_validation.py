import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from skdropml import OnlineDictionaryLearner, SparseCoder
from tests.estimators import X, every_estimator, fit_transform


@every_estimator
@pytest.mark.parametrize("container", [sp.csr_matrix, sp.csc_array])
@pytest.mark.parametrize(
    ("part", "position", "value"),
    [("indices", 5, 10**6), ("indices", 5, -1), ("indptr", 3, 10**6), ("indptr", -1, 10**6)],
)
def test_malformed_sparse_input_is_refused(estimator, container, part, position, value):
    matrix = container(X)
    getattr(matrix, part)[position] = value
    with pytest.raises(ValueError, match="malformed"):
        fit_transform(estimator, matrix)


def test_absurd_sizes_are_refused():
    with pytest.raises(ValueError, match="n_components"):
        OnlineDictionaryLearner(10**8).fit(X)
    with pytest.raises(ValueError, match="identity"):
        SparseCoder().transform(sp.csr_array((1, 10**8)))
    with pytest.raises(ValueError, match="sparse_output"):
        SparseCoder(X).transform(np.broadcast_to(X[0], (10**12, 16)))


def test_masked_entries_are_missing():
    masked, coder = np.ma.masked_greater(X, 2), SparseCoder(X[:9], on_missing="ignore")
    assert_array_equal(coder.transform(masked), coder.transform(masked.filled(np.nan)))
