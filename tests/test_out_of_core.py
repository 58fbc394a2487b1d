import numpy as np
import pytest
from sklearn.base import clone

from tests.estimators import every_learner, fit_transform
from tests.memory import peak_bytes


@every_learner
@pytest.mark.parametrize("dtype", [np.float16, np.int8])
def test_memory_does_not_follow_the_rows_of_a_memmap(estimator, dtype, tmp_path, rng):
    fit_transform(estimator)  # Compiling is not to be measured.
    model = clone(estimator).set_params(callback=lambda model: model.n_steps_ >= 5, n_jobs=1)
    peaks = []
    for n_rows in 200_000, 1_000_000:
        X = np.lib.format.open_memmap(tmp_path / f"{n_rows}.npy", "w+", dtype, (n_rows, 16))
        X[:] = rng.integers(-9, 9, X.shape, np.int8)
        y, out = X[:, 0] > 0, []
        fitting = peak_bytes(lambda X=X, y=y: model.fit(X, y))
        coding = peak_bytes(lambda X=X, out=out: out.append(model.transform(X)))
        peaks.append(max(fitting, coding - out[0].nbytes))
    assert peaks[1] < peaks[0] + 2e6
