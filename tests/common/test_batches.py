import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from skdropml._common.batches import shuffled_batches, slices_of


@given(st.integers(1, 3000), st.integers(1, 600))
def test_every_row_is_in_exactly_one_batch(n_rows, size):
    rows = np.arange(n_rows)
    shuffled = list(shuffled_batches(n_rows, size, np.random.default_rng(0)))
    for batches in shuffled, [rows[part] for part in slices_of(n_rows, size)]:
        assert sorted(np.concatenate(batches)) == list(rows)
        assert all(0 < len(batch) <= size for batch in batches)
