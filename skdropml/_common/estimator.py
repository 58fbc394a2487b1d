"""What the three estimators share: how they are saved, and how they survive a failed call."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, SupportsIndex

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state

from skdropml._common import persistence


class Estimator(BaseEstimator):
    """An estimator that is saved by the schema, and whose training happens whole or not at all."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return *persistence.constructor(type(self)), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        return persistence.save(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(persistence.load(state))

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Put the attributes back after an error or Ctrl-C. Training must work on copies.

        Only the loss curve grows in place, since copying it would slow a long stream ever more.
        """
        before, losses = dict(vars(self)), getattr(self, "loss_curve_", [])
        n_losses = len(losses)
        try:
            yield
        except BaseException:
            self.__dict__ = before
            del losses[n_losses:]
            raise


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """A transformer of dense, sparse and array API input."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.array_api_support = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def draw_seed(random_state: Any) -> int:
    """Draw the one integer that all of a model's randomness comes from."""
    return int(check_random_state(random_state).randint(np.iinfo(np.int32).max))
