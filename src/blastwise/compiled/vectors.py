"""A SIMD vector of doubles for Numba.

LLVM vectorises simple loops, but does not keep a block of accumulators in registers, or vectorise
``exp`` without Intel's SVML. Kernels written with this type do both on any processor.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from blastwise.compiled.jit import inlined

LANES = 8 if binding.get_host_cpu_features().get("avx512f") else 4
BLOCK = 2 * LANES
"""The width of a two-register vector, whose interleaved instructions hide each other's latency."""
BATCH_TILE = 32 if LANES == 8 else BLOCK
"""The widest vector of which four fit in half of the registers."""
_DOUBLE = ir.DoubleType()


class _Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(name=f"Vector{lanes}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, ir.VectorType(_DOUBLE, numba_type.lanes))


def _emit_address(
    context: Any, builder: Any, signature: Any, arguments: Any, value_type: Any
) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), value_type.as_pointer())


def _call_llvm_intrinsic(
    builder: Any, name: str, *arguments: Any, result: Any = None, **flags: Any
) -> Any:
    value_type = arguments[-1].type
    shape = ir.FunctionType(result or value_type, [argument.type for argument in arguments])
    full_name = f"llvm.{name}.{'' if value_type == _DOUBLE else f'v{value_type.count}'}f64"
    function = cgutils.get_or_insert_function(builder.module, shape, full_name)
    return builder.call(function, arguments, **flags)


def _find_widest_type(*value_types: Any) -> Any:
    vectors = [value_type for value_type in value_types if isinstance(value_type, _Vector)]
    return max(vectors, key=lambda vector: vector.lanes, default=types.float64)


def _emit_broadcast(builder: Any, value: Any, value_type: Any) -> Any:
    """Repeat a scalar or a narrower vector until it fills ``value_type``."""
    if not isinstance(value_type, _Vector):
        return value
    if value.type == _DOUBLE:
        empty = ir.VectorType(_DOUBLE, 1)(ir.Undefined)
        value = builder.insert_element(empty, value, ir.IntType(32)(0))
    if value.type.count == value_type.lanes:
        return value
    indices = [lane % value.type.count for lane in range(value_type.lanes)]
    mask = ir.VectorType(ir.IntType(32), value_type.lanes)(indices)
    return builder.shuffle_vector(value, value, mask)


def _make_vector_intrinsic(arity: int, emit: Callable[..., Any], result: Any = None) -> Any:
    """Return an element-wise Numba intrinsic, given a function that emits its LLVM instruction.

    The arguments are scalars or vectors, and are broadcast to the widest of them.
    """

    def resolve_signature(*value_types: Any) -> Any:
        widest = _find_widest_type(*value_types)

        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return emit(builder, *(_emit_broadcast(builder, value, widest) for value in arguments))

        return (result or widest)(*map(_find_widest_type, value_types)), generate_code

    typers_by_arity = (
        lambda _, a: resolve_signature(a),
        lambda _, a, b: resolve_signature(a, b),
        lambda _, a, b, c: resolve_signature(a, b, c),
        lambda _, a, b, c, d: resolve_signature(a, b, c, d),
    )
    return intrinsic(typers_by_arity[arity - 1])


def _make_load_intrinsic(value_type: Any, batch_type: Any = None) -> Any:
    """Return an intrinsic that loads ``value_type``, or ``batch_type`` from a 3-D array."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        llvm_type = context.get_value_type(signature.return_type)
        address = _emit_address(context, builder, signature, arguments, llvm_type)
        return builder.load(address, align=8)

    def resolve_signature(_: Any, array: Any, offset: Any) -> Any:
        result = batch_type if batch_type and array.ndim == 3 else value_type
        return result(array, types.intp), generate_code

    return intrinsic(resolve_signature)


@intrinsic
def _store_vector(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _emit_address(context, builder, signature, arguments, arguments[2].type)
        builder.store(arguments[2], address, align=8)

    return types.void(array, types.intp, vector), generate_code


def _emit_exponent_shift(builder: Any, vector: Any) -> Any:
    integers = ir.VectorType(ir.IntType(64), vector.type.count)
    shifted = builder.shl(builder.bitcast(vector, integers), integers([52] * integers.count))
    return builder.bitcast(shifted, vector.type)


def _emit_reciprocal_estimate(builder: Any, vector: Any) -> Any:
    integers = ir.VectorType(ir.IntType(64), vector.type.count)
    bias = integers([0x7FDE623822FC16E6] * integers.count)
    return builder.bitcast(builder.sub(bias, builder.bitcast(vector, integers)), vector.type)


def _emit_select_greater(builder: Any, a: Any, b: Any, if_greater: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), if_greater, otherwise)


def _emit_reduce_sum(builder: Any, vector: Any) -> Any:
    zero = _DOUBLE(-0.0)
    return _call_llvm_intrinsic(
        builder, "vector.reduce.fadd", zero, vector, result=_DOUBLE, fastmath=["reassoc"]
    )


def _emit_reduce_max(builder: Any, vector: Any) -> Any:
    return _call_llvm_intrinsic(builder, "vector.reduce.fmax", vector, result=_DOUBLE)


# Loads and stores take a C-contiguous array and a flat offset, without bounds checks.
load = _make_load_intrinsic(_Vector(LANES))
load_block = _make_load_intrinsic(_Vector(BLOCK))
load_scalar = _make_load_intrinsic(types.float64)
store: Any = _store_vector
# A 3-D array is a batch of matrices, one in each lane, so its elements are vectors.
load_element = _make_load_intrinsic(types.float64, _Vector(LANES))
load_tile = _make_load_intrinsic(_Vector(BLOCK), _Vector(BATCH_TILE))
splat = _make_vector_intrinsic(
    1, lambda builder, a: _emit_broadcast(builder, a, _Vector(LANES)), _Vector(LANES)
)
square_root = _make_vector_intrinsic(1, lambda builder, a: _call_llvm_intrinsic(builder, "sqrt", a))
multiply_add = _make_vector_intrinsic(
    3, lambda builder, *terms: _call_llvm_intrinsic(builder, "fmuladd", *terms)
)
# subtract_product(c, a, b) is c − ab.
subtract_product = _make_vector_intrinsic(
    3, lambda builder, c, a, b: _call_llvm_intrinsic(builder, "fmuladd", builder.fneg(a), b, c)
)
sine = _make_vector_intrinsic(1, lambda builder, a: _call_llvm_intrinsic(builder, "sin", a))
maximum = _make_vector_intrinsic(2, lambda builder, a, b: _emit_select_greater(builder, a, b, a, b))
minimum = _make_vector_intrinsic(2, lambda builder, a, b: _emit_select_greater(builder, b, a, a, b))
# select_greater(a, b, x, y) is x in the lanes where a > b, and y in the others.
select_greater = _make_vector_intrinsic(4, _emit_select_greater)
reduce_sum = _make_vector_intrinsic(1, _emit_reduce_sum, types.float64)
reduce_max = _make_vector_intrinsic(1, _emit_reduce_max, types.float64)
# 1/x within 6% for a positive x, by negating its exponent: far cheaper than a division.
estimate_reciprocal = _make_vector_intrinsic(1, _emit_reciprocal_estimate)
_power_of_two = _make_vector_intrinsic(1, _emit_exponent_shift)


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    @type_callable(symbol)
    def infer_result_type(_: Any) -> Any:
        return lambda a, b: (
            widest if isinstance(widest := _find_widest_type(a, b), _Vector) else None
        )

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(
            *(_emit_broadcast(builder, value, signature.return_type) for value in arguments)
        )

    for value_types in ((_Vector, _Vector), (_Vector, types.float64), (types.float64, _Vector)):
        lower_builtin(symbol, *value_types)(generate_code)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")

_ROUNDING_BIAS = 1.5 * 2.0**52 + 1023
"""Adding this rounds to an integer k, and leaves the biased exponent of 2^k in the low bits."""
_LN2 = math.log(2)


@inlined
def compute_exp_parts(x: Any) -> tuple[Any, Any, Any]:
    """Return p, n and d such that exp(x) = p (1 + n/d), where p is a power of two and x ≤ 700.

    With x = k ln 2 + r and p = 2^k, 1 + n/d is the [5/5] Padé approximant of exp(r), adjusted to
    be exact at Chebyshev nodes, so its error is below rounding error. The division is left to the
    caller, because a sigmoid divides anyway. x is clamped to at least -700.
    """
    x = maximum(x, -700.0)
    rounded = multiply_add(x, 1 / _LN2, _ROUNDING_BIAS)
    remainder = multiply_add(rounded - _ROUNDING_BIAS, -_LN2, x)
    square = remainder * remainder
    even = multiply_add(
        multiply_add(square, 0.0009917419657173956, 0.11110789540903851), square, 1.0
    )
    numerator = multiply_add(
        multiply_add(square, 6.608401479153854e-05, 0.027774562075707977), square, 1.0
    )
    numerator = numerator * remainder
    return _power_of_two(rounded), numerator, multiply_add(numerator, -0.5, even)
