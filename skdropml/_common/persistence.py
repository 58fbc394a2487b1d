"""What a saved model holds, and how that of each earlier format becomes the present one.

An estimator saves its parameters, its public fitted attributes, and the records below. A record is
saved as a dict, so a file names no private class and holds only arrays and built-in types.
"""

import copyreg
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp

from skdropml._common.arrays import checksum, to_numpy

# To change the schema or add a parameter, raise this, and add a step to _MIGRATIONS.
FORMAT_VERSION = 2

SCHEMA = {
    "dictionary.State": (
        "dictionary sums mean_dictionary mean_usage mean_squares spread seed n_seeded n_rows "
        "next_atom last_review n_refusals swap"
    ),
    "dictionary.Statistics": "A B",
    "dictionary.Inertia": "A",
    "dictionary.Spread": "center distances observed",
    "dictionary.Swap": "positions atoms gain n_rows",
    "metric.State": (
        "features model rank target dropout rate stream reservoir output_mean temperature checksum"
    ),
    "metric.Features": "mean deviation low high scale precision knots knot_covariance",
    "metric.Knots": "features starts ends means",
    "metric.Whitener": "basis damping",
    "metric.Model": "emphasis preconditioner solver",
    "metric.FactoredSolver": "parameters velocities mean_squares step_sizes n_steps",
    "metric.ProjectedSolver": "parameters average step_size mean_square n_steps",
    "metric.Stream": (
        "n_rows n_unspent rows_at_start classes_at_start is_settled rows_at_measuring spreads"
    ),
    "metric.Reservoir": "X y fingerprints waiting",
}

Saved = dict[str, Any]
Class = TypeVar("Class", bound=type)
_CLASSES: dict[str, type] = {}
_NAMES: dict[type, str] = {}


def record(name: str) -> Callable[[Class], Class]:
    """Mark the class that holds a record of the schema. Its constructor takes the fields."""

    def register(cls: Class) -> Class:
        _CLASSES[name], _NAMES[cls] = cls, name
        return cls

    return register


def pack(value: Any) -> Any:
    """Spell records out as dicts. Arrays are shared with the original, and lists are not."""
    if name := _NAMES.get(type(value)):
        return _record(name, **{key: pack(getattr(value, key)) for key in SCHEMA[name].split()})
    if sp.issparse(value):
        return _record("csr", parts=(value.data, value.indices, value.indptr), shape=value.shape)
    return [pack(item) for item in value] if isinstance(value, list) else value


def unpack(value: Any) -> Any:
    """Undo :func:`pack`."""
    if isinstance(value, list):
        return [unpack(item) for item in value]
    if not isinstance(value, dict):
        return value
    if (name := value["record"]) == "csr":
        return sp.csr_array(value["parts"], shape=value["shape"])
    return _CLASSES[name](**{key: unpack(value[key]) for key in SCHEMA[name].split()})


def _record(name: str, /, **fields: Any) -> Saved:
    return {"record": name, **fields}


def _restore(name: str) -> Any:
    """Make an empty estimator. Pickles name this function, so the classes are free to move."""
    cls = getattr(sys.modules["skdropml"], name)
    return cls.__new__(cls)


_restore.__module__ = "skdropml"


def constructor(cls: type) -> tuple[Any, ...]:
    """Tell pickle how to make an empty instance, without naming a private module."""
    if getattr(sys.modules["skdropml"], cls.__name__, None) is cls:
        return _restore, (cls.__name__,)
    return copyreg.__newobj__, (cls,)  # type: ignore[attr-defined]


def save(attributes: Saved) -> Saved:
    """Turn an estimator's attributes into what is pickled."""
    own = {key: pack(attributes[key]) for key in ("_state", "loss_curve_") if key in attributes}
    return attributes | own | {"_format_version": FORMAT_VERSION}


def load(saved: Saved) -> Saved:
    """Turn what any release has pickled into an estimator's attributes."""
    saved = dict(saved)
    if (version := saved.pop("_format_version")) > FORMAT_VERSION:
        raise ValueError(
            f"This model was saved in format {version}, and this skdropml reads formats "
            f"up to {FORMAT_VERSION}. Upgrade skdropml."
        )
    for migrate in _MIGRATIONS[version - 1 :]:
        migrate(saved)
    return saved | ({"_state": unpack(saved["_state"])} if "_state" in saved else {})


def _from_format_1(saved: Saved) -> None:
    if saved.get("transform_algorithm") == "auto" and saved["transform_alpha"] is not None:
        saved["transform_n_nonzero_coefs"] = None  # It was ignored, and is now refused.
    if saved.pop("_location", None) == "numpy":
        saved["_marker"] = np.empty(0)
    if "transform_algorithm" in saved:
        saved |= dict.fromkeys(["transform_max_l1", "penalty_weights", "groups"], None)
        saved["sum_to_one"] = False
    if "dict_update" in saved:
        saved["atom_n_nonzero"] = None
    if "_sums" in saved:
        _dictionary_from_format_1(saved)
    if "memory_size" in saved:
        saved |= {"target": "auto", "n_knots": None, "on_missing": "raise", "class_weight": None}
    if "_model" in saved:
        _metric_from_format_1(saved)


def _dictionary_from_format_1(saved: Saved) -> None:
    (A, B, _), progress = saved.pop("_sums"), saved.pop("_progress")
    # Only the rows' mean norm was kept. As their distance from zero, it gives the same penalty.
    distances = np.full(min(progress["n_norms"], 1024), progress["mean_norm"])
    spread = {"distances": distances, "observed": np.ones_like(distances)}
    atoms = np.array(to_numpy(saved["components_"]))
    saved["_state"] = _record(
        "dictionary.State",
        dictionary=atoms,
        sums=_record("dictionary.Statistics", A=A, B=B),
        mean_dictionary=atoms,
        mean_usage=to_numpy(saved["atom_usage_"]).astype(float),
        mean_squares=to_numpy(A).diagonal().astype(float),
        spread=_record("dictionary.Spread", center=np.zeros(atoms.shape[1]), **spread),
        n_refusals=0,
        swap=None,
        **{k: progress[k] for k in ("seed", "n_seeded", "n_rows", "next_atom", "last_review")},
    )


def _metric_from_format_1(saved: Saved) -> None:
    model, stream, reservoir = (saved.pop(name) for name in ("_model", "_stream", "_reservoir"))
    frame, solver, is_network = model["frame"], model["solver"], "coefs_" in saved
    layers = saved["coefs_"] + saved["intercepts_"] if is_network else [saved["components_"].T]
    # The output was not centred, and stays as it was until the model trains on.
    saved["mean_"] = 0 * layers[0][:, 0]
    if is_network:
        saved["intercepts_"] = [*saved["intercepts_"], 0 * saved["coefs_"][-1][0, :]]
    saved["n_knots_"], saved["target_"] = None, "classes" if "classes_" in saved else None
    center, unit = frame["center"], 1 / frame["scale"]
    renamed = {"energies": "mean_squares", "reaches": "step_sizes"}
    renamed |= {"energy": "mean_square", "reach": "step_size"}
    saved["_state"] = _record(
        "metric.State",
        features=_record(
            "metric.Features",
            **{"mean": center, "deviation": unit, "scale": frame["scale"]},
            **{"low": center - 50 * unit, "high": center + 50 * unit},
            **dict.fromkeys(["precision", "knots", "knot_covariance"]),
        ),
        model=_record(
            "metric.Model",
            emphasis=1 + 0 * frame["basis"][:, 0],
            preconditioner=_record(
                "metric.Whitener", basis=frame["basis"], damping=frame["damping"]
            ),
            solver=_record(
                f"metric.{model['name'].title()}Solver",
                **{renamed.get(key, key): value for key, value in solver.items()},
            ),
        ),
        rank=saved["n_components_"],
        target=saved["target_"],
        dropout=saved["dropout_"],
        rate=saved["dropout_rate_"],
        stream=_record("metric.Stream", **stream, rows_at_measuring=stream["n_rows"], spreads=None),
        reservoir=_reservoir_from_format_1(reservoir),
        output_mean=None,
        temperature=None,
        checksum=checksum(layers),
    )


def _reservoir_from_format_1(parts: list[Any]) -> Saved | None:
    if not parts:
        return None
    X, y, fingerprints, *waiting = parts
    X = _record("csr", parts=X[:3], shape=X[3]) if isinstance(X, tuple) else X
    return _record(
        "metric.Reservoir",
        X=X,
        y=y,
        fingerprints=fingerprints,
        waiting=_reservoir_from_format_1(waiting),
    )


_MIGRATIONS = [_from_format_1]
