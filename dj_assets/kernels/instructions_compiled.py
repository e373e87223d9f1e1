"""Tells Numba how to compile the operations of `instructions.py`.

An *intrinsic* is a function that writes LLVM's instructions itself. LLVM turns those on vectors into whatever the
processor has.
"""

from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, overload, type_callable

from dj_assets.kernels import instructions
from dj_assets.kernels.instructions import HASH_MASK, VECTOR_BYTES
from dj_assets.kernels.numba_compat import NUMBA_OPTIONS

BIT = ir.IntType(1)
BYTE = ir.IntType(8)
INT64 = ir.IntType(64)
VECTOR = ir.VectorType(BYTE, VECTOR_BYTES)


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    """Return a pointer to an item of an array of bytes."""
    assert array_type.dtype == types.uint8
    assert array_type.layout == "C"
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _load_vector(builder: Any, address: Any) -> Any:
    return builder.load(builder.bitcast(address, VECTOR.as_pointer()), align=1)


def _as_mask(builder: Any, flags: Any) -> Any:
    """Return a vector of booleans as the bits of an integer."""
    return builder.zext(builder.bitcast(flags, ir.IntType(VECTOR_BYTES)), INT64)


def _repeated(builder: Any, value: Any) -> Any:
    """Return a vector in which every byte is the low byte of `value`."""
    first = builder.insert_element(VECTOR(None), builder.trunc(value, BYTE), INT64(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), VECTOR_BYTES)(None))


@intrinsic  # type: ignore[untyped-decorator]
def _count_trailing_zeros(_typing_context: Any, mask: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], BIT(0))

    return types.int64(types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _match_vector(_typing_context: Any, data: Any, start: Any, low: Any, high: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        array, index, lowest, highest = values
        vector = _load_vector(builder, _address(context, builder, data, array, index))
        above_lowest = builder.sub(vector, _repeated(builder, lowest))
        matches = builder.icmp_unsigned("<=", above_lowest, _repeated(builder, builder.sub(highest, lowest)))
        return _as_mask(builder, matches)

    return types.int64(data, types.int64, types.int64, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _compare_vectors(_typing_context: Any, first: Any, first_start: Any, second: Any, second_start: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        first_vector = _load_vector(builder, _address(context, builder, first, values[0], values[1]))
        second_vector = _load_vector(builder, _address(context, builder, second, values[2], values[3]))
        return _as_mask(builder, builder.icmp_unsigned("!=", first_vector, second_vector))

    return types.int64(first, types.int64, second, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _move_memory(_typing_context: Any, source: Any, start: Any, target: Any, target_start: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        source_pointer = _address(context, builder, source, values[0], values[1])
        target_pointer = _address(context, builder, target, values[2], values[3])
        move = builder.module.declare_intrinsic("llvm.memmove", [target_pointer.type, source_pointer.type, INT64])
        builder.call(move, [target_pointer, source_pointer, values[4], BIT(0)])

    return types.void(source, types.int64, target, types.int64, types.int64), generate


def _unsigned(index: int) -> Any:
    return types.uint64(index)


def _lowest_bit(mask: int) -> Any:
    return _count_trailing_zeros(mask)


def _match_bytes(data: Any, start: int, low: int, high: int) -> Any:
    if start + VECTOR_BYTES <= len(data):
        return _match_vector(data, start, low, high)
    mask = 0
    position = len(data)
    while position > start:
        position -= 1
        mask = 2 * mask + (low <= data[position] <= high)
    return mask


def _unequal_bytes(first: Any, first_start: int, second: Any, second_start: int) -> Any:
    return _compare_vectors(first, first_start, second, second_start)


def _copy_bytes(source: Any, start: int, end: int, target: Any, target_start: int) -> int:
    _move_memory(source, start, target, target_start, end - start)
    return target_start + end - start


def _non_negative(index: int) -> int:
    return index & HASH_MASK


def _multiply_add(value: int, factor: int, addend: int) -> Any:
    """Numba assumes that signed arithmetic never overflows, and would drop the mask."""
    return types.int64((types.uint64(value) * types.uint64(factor) + types.uint64(addend)) & types.uint64(HASH_MASK))


def _emit_prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    address = builder.bitcast(builder.gep(array.data, [arguments[1]]), BYTE.as_pointer())
    options = [ir.IntType(32)(option) for option in (0, 3, 1)]  # For reading, into all caches, as data.
    function_type = ir.FunctionType(ir.VoidType(), [value.type for value in (address, *options)])
    builder.call(builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=function_type), [address, *options])
    return context.get_dummy_value()


@cache
def register_instructions() -> None:
    def register(plain: Any, compiled: Any) -> None:
        overload(plain, NUMBA_OPTIONS | {"forceinline": True}, strict=False)(lambda *_: compiled)

    register(instructions.unsigned, _unsigned)
    register(instructions.non_negative, _non_negative)
    register(instructions.multiply_add, _multiply_add)
    register(instructions.lowest_bit, _lowest_bit)
    register(instructions.match_bytes, _match_bytes)
    register(instructions.unequal_bytes, _unequal_bytes)
    register(instructions.copy_bytes, _copy_bytes)
    type_callable(instructions.prefetch)(lambda _: lambda array, index: types.none)
    lower_builtin(instructions.prefetch, types.Array, types.Integer)(_emit_prefetch)
