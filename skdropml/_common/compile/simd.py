"""Short vectors as values in Numba kernels.

The compiler does not vectorise an arg-max, and does badly on loops of ten or twenty
elements, which is where sparse coding spends its time. Kernels therefore load a *line*
(64 bytes) or a *tile* (four registers) of an array, and compute on it with ``+ - * / >``, a
scalar standing for all lanes. LLVM maps these to the registers that the processor has.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike

LINE_BYTES = 64
TILE_BYTES = 256 if "+avx512f" in get_host_cpu_features() else 128
LINE = LINE_BYTES // 8  # float64 lanes

_INT32 = ir.IntType(32)


def whole_lines(length: int, dtype: DTypeLike = np.float64) -> int:
    """Round a number of elements up to whole lines."""
    lanes = LINE_BYTES // np.dtype(dtype).itemsize
    return -(-length // lanes) * lanes


def whole_tiles(length: int, dtype: DTypeLike) -> int:
    """Round a number of elements up to whole tiles."""
    lanes = TILE_BYTES // np.dtype(dtype).itemsize
    return -(-length // lanes) * lanes


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Allocate an array that starts on a line: a load across two lines costs double."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(n_bytes + LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % LINE_BYTES)


def padded(matrix: np.ndarray, width: int) -> np.ndarray:
    """Copy a matrix to aligned memory, with zeros up to ``width`` columns."""
    out = aligned_empty((len(matrix), width), matrix.dtype)
    out[:, : matrix.shape[1]] = matrix
    out[:, matrix.shape[1] :] = 0
    return out


class _Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype = dtype
        self.lanes = lanes
        super().__init__(name=f"Vector({dtype}, {lanes})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _shuffle(builder: Any, value: Any, lanes: list[int]) -> Any:
    order = ir.Constant(ir.VectorType(_INT32, len(lanes)), lanes)
    return builder.shuffle_vector(value, value, order)


def _broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    blank = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
    return _shuffle(builder, builder.insert_element(blank, scalar, _INT32(0)), [0] * lanes)


def _as_vectors(context: Any, builder: Any, values: Any, kinds: Any, like: _Vector) -> list[Any]:
    return [
        value
        if isinstance(kind, _Vector)
        else _broadcast(builder, context.cast(builder, value, kind, like.dtype), like.lanes)
        for value, kind in zip(values, kinds, strict=True)
    ]


def _first_vector(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, _Vector)), None)


def _define_operator(symbol: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    def result_type(left: Any, right: Any) -> Any:
        vector = _first_vector(left, right)
        return _Vector(types.boolean, vector.lanes) if vector and compares else vector

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        like = _first_vector(*signature.args)
        return emit(builder, *_as_vectors(context, builder, args, signature.args, like))

    type_callable(symbol)(lambda context: result_type)
    for operands in (_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector):
        lower_builtin(symbol, *operands)(lower)


_define_operator(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_define_operator(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_define_operator(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_define_operator(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_define_operator(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), True)


def _address(context: Any, builder: Any, kinds: Any, args: Any, vector: _Vector) -> Any:
    """Point to the vector at ``array[index]``, where the index is an integer or a tuple."""
    array = context.make_array(kinds[0])(context, builder, args[0])
    if isinstance(kinds[1], types.Integer):
        parts = [(args[1], kinds[1])]
    else:
        parts = list(zip(cgutils.unpack_tuple(builder, args[1]), kinds[1], strict=True))
    index = [context.cast(builder, value, kind, types.intp) for value, kind in parts]
    checked = context.enable_boundscheck
    if checked:
        last = [*index[:-1], builder.add(index[-1], index[-1].type(vector.lanes - 1))]
        cgutils.get_item_pointer(context, builder, kinds[0], array, last, boundscheck=True)
    first = cgutils.get_item_pointer(context, builder, kinds[0], array, index, boundscheck=checked)
    return builder.bitcast(first, context.get_value_type(vector).as_pointer())


def _vectors_of(n_bytes: int) -> tuple[Any, Any, Any]:
    """Define how to load a vector of this size, fill one with a value, and count its lanes."""

    def like(array: Any) -> _Vector:
        return _Vector(array.dtype, n_bytes * 8 // array.dtype.bitwidth)

    def load(typing_context: Any, array: Any, index: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            address = _address(context, builder, signature.args, args, like(array))
            return builder.load(address, align=array.dtype.bitwidth // 8)

        return like(array)(array, index), emit

    def full(typing_context: Any, array: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return _as_vectors(context, builder, args[1:], [value], like(array))[0]

        return like(array)(array, value), emit

    def length(typing_context: Any, array: Any) -> Any:
        lanes = like(array).lanes
        return types.intp(array), lambda context, *_: context.get_constant(types.intp, lanes)

    return intrinsic(load), intrinsic(full), intrinsic(length)


load_line, full_line, line_length = _vectors_of(LINE_BYTES)
load_tile, full_tile, tile_length = _vectors_of(TILE_BYTES)


@intrinsic
def store(typing_context: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector to ``array``, starting at ``index``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature.args, args, vector)
        builder.store(args[2], address, align=array.dtype.bitwidth // 8)

    return types.void(array, index, vector), emit


@intrinsic
def where(typing_context: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """Choose lane by lane."""
    vector = _first_vector(chosen, otherwise)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        choices = _as_vectors(context, builder, args[1:], signature.args[1:], vector)
        return builder.select(args[0], *choices)

    return vector(condition, chosen, otherwise), emit


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _smaller(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def _lane_by_lane(combine: Callable[..., Any]) -> Any:
    def function(typing_context: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return combine(builder, *_as_vectors(context, builder, args, signature.args, left))

        return left(left, right), emit

    return intrinsic(function)


# Where the first value is NaN, both give the second.
maximum, minimum = _lane_by_lane(_larger), _lane_by_lane(_smaller)


@intrinsic
def keep_lanes(typing_context: Any, vector: Any, start: Any, stop: Any) -> Any:
    """Set the lanes outside ``range(start, stop)`` to zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        low, high = (
            _broadcast(builder, builder.trunc(end, _INT32), vector.lanes) for end in args[1:]
        )
        lanes = ir.Constant(low.type, list(range(vector.lanes)))
        inside = builder.and_(
            builder.icmp_signed(">=", lanes, low), builder.icmp_signed("<", lanes, high)
        )
        return builder.select(inside, args[0], ir.Constant(args[0].type, None))

    return vector(vector, types.intp, types.intp), emit


@intrinsic
def lane_of(typing_context: Any, vector: Any, lane: Any) -> Any:
    """Read one lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(*args)

    return vector.dtype(vector, types.intp), emit


@intrinsic
def lanes_of(typing_context: Any, condition: Any) -> Any:
    """Get the lanes in which a comparison holds, as the bits of an integer."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(condition.lanes)), ir.IntType(64))

    return types.int64(condition), emit


@intrinsic
def trailing_zeros(typing_context: Any, bits: Any) -> Any:
    """Find the lowest bit that is set."""
    return bits(bits), lambda context, builder, _, args: builder.cttz(args[0], cgutils.true_bit)


def _fold(builder: Any, value: Any, combine: Callable[..., Any]) -> Any:
    """Combine the halves of a vector until one lane is left."""
    while (half := value.type.count // 2) > 0:
        low = _shuffle(builder, value, list(range(half)))
        value = combine(builder, low, _shuffle(builder, value, list(range(half, 2 * half))))
    return builder.extract_element(value, _INT32(0))


@intrinsic
def add_lanes(typing_context: Any, vector: Any) -> Any:
    """Sum a vector."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _fold(builder, args[0], ir.IRBuilder.fadd)

    return vector.dtype(vector), emit


@intrinsic
def largest_lane(typing_context: Any, vector: Any) -> Any:
    """Find a vector's largest value."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _fold(builder, args[0], _larger)

    return vector.dtype(vector), emit


@intrinsic
def argmax(typing_context: Any, vector: Any) -> Any:
    """Find the first lane that holds the largest value. With NaN it is still some lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        best = _broadcast(builder, _fold(builder, args[0], _larger), vector.lanes)
        bits = builder.bitcast(builder.fcmp_ordered("==", args[0], best), ir.IntType(vector.lanes))
        lane = builder.and_(builder.cttz(bits, cgutils.false_bit), bits.type(vector.lanes - 1))
        return builder.zext(lane, context.get_value_type(types.intp))

    return types.intp(vector), emit
