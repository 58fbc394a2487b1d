"""What the three estimators share: how they are saved, and how they survive a failed call."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state

from skdropml._common import persistence


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A transformer whose state is made of arrays, scalars and built-in containers."""

    @classmethod
    @functools.cache
    def _get_param_names(cls) -> list[str]:
        # Reading the signature anew would be a third of the time of a small call.
        return super()._get_param_names()

    def __getstate__(self) -> dict[str, Any]:
        return persistence.save(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(persistence.load(state))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.array_api_support = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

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


def draw_seed(random_state: Any) -> int:
    """Draw the one integer that all of a model's randomness comes from."""
    return int(check_random_state(random_state).randint(np.iinfo(np.int32).max))
