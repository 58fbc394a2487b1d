"""Attributes that are computed when they are first read."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class lazy(Generic[Value]):
    """Like ``functools.cached_property``, which in Python 3.11 holds a lock for all instances.

    A child forked while another thread held that lock would hang. Here, threads that race
    each compute the same value.
    """

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
