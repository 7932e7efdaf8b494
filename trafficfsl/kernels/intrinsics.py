"""The LLVM code of the operations in `memory`."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from trafficfsl.kernels import memory

CACHE_LINE_BYTES = 64
BYTE_POINTER = ir.IntType(8).as_pointer()
INT32 = ir.IntType(32)
INT64 = ir.IntType(64)
FOR_READING = INT32(0)
FOR_WRITING = INT32(1)
KEEP_CLOSE = INT32(3)
IS_DATA = INT32(1)


def _copy(builder: Any, size: int, source: Any, target: Any) -> None:
    cgutils.raw_memmove(builder, target, source, INT64(size), 1)


def _clear(builder: Any, size: int, record: Any) -> None:
    cgutils.memset(builder, record, INT64(size), 0)


def _prefetch_line(builder: Any, address: Any, purpose: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [BYTE_POINTER, INT32, INT32, INT32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [address, purpose, KEEP_CLOSE, IS_DATA])


def _prefetch(builder: Any, size: int, record: Any) -> None:
    """A record that fills whole lines, or an even share of one, is taken to be aligned."""
    is_aligned = size % CACHE_LINE_BYTES == 0 or CACHE_LINE_BYTES % size == 0
    last_byte = [] if is_aligned else [size - 1]
    for offset in sorted({*range(0, size, CACHE_LINE_BYTES), *last_byte}):
        _prefetch_line(builder, builder.gep(record, [INT64(offset)]), FOR_WRITING)


def _prefetch_start(builder: Any, size: int, record: Any) -> None:
    _prefetch_line(builder, record, FOR_WRITING)


def _add_scaled(builder: Any, size: int, source: Any, factor: Any, target: Any) -> None:
    lanes = ir.VectorType(ir.FloatType(), size // 4)
    values = builder.load(builder.bitcast(source, lanes.as_pointer()), align=4)
    _accumulate(builder, values, factor, target)


def _add_scaled_shorts(builder: Any, size: int, source: Any, factor: Any, target: Any) -> None:
    shorts = ir.VectorType(ir.IntType(16), size // 2)
    values = builder.load(builder.bitcast(source, shorts.as_pointer()), align=2)
    floats = builder.sitofp(values, ir.VectorType(ir.FloatType(), shorts.count))
    _accumulate(builder, floats, factor, target)


def _accumulate(builder: Any, values: Any, factor: Any, target: Any) -> None:
    lanes = values.type
    target = builder.bitcast(target, lanes.as_pointer())
    first = builder.insert_element(lanes(None), factor, INT32(0))
    factors = builder.shuffle_vector(first, first, ir.VectorType(INT32, lanes.count)(None))
    scaled = builder.fmul(values, factors)
    builder.store(builder.fadd(builder.load(target, align=4), scaled), target, align=4)


def _address(context: Any, builder: Any, kinds: Any, values: Any, checked_bytes: int) -> Any:
    """Return the address of `data[at]`, given the types and values of those two."""
    array = context.make_array(kinds[0])(context, builder, values[0])
    at = context.cast(builder, values[1], kinds[1], types.int64)
    if context.enable_boundscheck and checked_bytes:
        for index in (at, builder.add(at, INT64(checked_bytes - 1))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    return builder.gep(array.data, [at])


def _in_order(builder: Any, value: Any, byte_order: str) -> Any:
    return value if byte_order == sys.byteorder else builder.bswap(value)


def _define_read(name: Callable[..., int], bits: int, byte_order: str) -> None:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature.args, arguments, bits // 8)
        value = builder.load(builder.bitcast(address, ir.IntType(bits).as_pointer()), align=1)
        value = _in_order(builder, value, byte_order)
        return value if bits == 64 else builder.zext(value, INT64)

    type_callable(name)(lambda context: lambda data, at: types.int64)
    lower_builtin(name, types.Array, types.Integer)(lower)


def _write_u32(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address = _address(context, builder, signature.args[1:], arguments[1:], 4)
    value = context.cast(builder, arguments[0], signature.args[0], types.uint32)
    target = builder.bitcast(address, INT32.as_pointer())
    builder.store(_in_order(builder, value, "big"), target, align=1)
    return context.get_dummy_value()


def _prefetch_byte(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    _prefetch_line(builder, _address(context, builder, signature.args, arguments, 0), FOR_READING)
    return context.get_dummy_value()


def _define(name: Callable[..., None], emit: Callable[..., None]) -> None:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = [
            builder.bitcast(value, BYTE_POINTER)
            if isinstance(kind, types.Record)
            else context.cast(builder, value, kind, types.float32)
            for kind, value in zip(signature.args, arguments)
        ]
        emit(builder, signature.args[0].size, *values)
        return context.get_dummy_value()

    type_callable(name)(lambda context: lambda record, second=None, third=None: types.none)
    lower_builtin(name, types.Record, types.VarArg(types.Any))(lower)


@functools.cache
def define_all() -> None:
    _define(memory.copy_record, _copy)
    _define(memory.clear_record, _clear)
    _define(memory.add_scaled, _add_scaled)
    _define(memory.add_scaled_shorts, _add_scaled_shorts)
    _define(memory.prefetch, _prefetch)
    _define(memory.prefetch_start, _prefetch_start)
    _define_read(memory.read_u16, 16, "big")
    _define_read(memory.read_u32, 32, "big")
    _define_read(memory.read_i64, 64, "big")
    _define_read(memory.read_u16_little, 16, "little")
    _define_read(memory.read_u32_little, 32, "little")
    _define_read(memory.read_i64_little, 64, "little")
    type_callable(memory.write_u32)(lambda context: lambda value, data, at: types.none)
    lower_builtin(memory.write_u32, types.Integer, types.Array, types.Integer)(_write_u32)
    type_callable(memory.prefetch_byte)(lambda context: lambda data, at: types.none)
    lower_builtin(memory.prefetch_byte, types.Array, types.Integer)(_prefetch_byte)
