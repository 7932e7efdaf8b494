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
FOR_WRITING = INT32(1)
KEEP_CLOSE = INT32(3)
IS_DATA = INT32(1)


def _copy(builder: Any, size: int, source: Any, target: Any) -> None:
    cgutils.raw_memmove(builder, target, source, INT64(size), 1)


def _clear(builder: Any, size: int, record: Any) -> None:
    cgutils.memset(builder, record, INT64(size), 0)


def _prefetch(builder: Any, size: int, record: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [BYTE_POINTER, INT32, INT32, INT32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    for offset in sorted({*range(0, size, CACHE_LINE_BYTES), size - 1}):
        line = builder.gep(record, [INT64(offset)])
        builder.call(function, [line, FOR_WRITING, KEEP_CLOSE, IS_DATA])


def _add_scaled(builder: Any, size: int, source: Any, factor: Any, target: Any) -> None:
    lanes = ir.VectorType(ir.FloatType(), size // 4)
    source = builder.bitcast(source, lanes.as_pointer())
    target = builder.bitcast(target, lanes.as_pointer())
    first = builder.insert_element(lanes(None), factor, INT32(0))
    factors = builder.shuffle_vector(first, first, ir.VectorType(INT32, lanes.count)(None))
    scaled = builder.fmul(builder.load(source, align=4), factors)
    builder.store(builder.fadd(builder.load(target, align=4), scaled), target, align=4)


def _load(bits: int, is_big_endian: bool) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        at = context.cast(builder, arguments[1], signature.args[1], types.int64)
        if context.enable_boundscheck:
            for index in (at, builder.add(at, INT64(bits // 8 - 1))):
                cgutils.do_boundscheck(context, builder, index, array.nitems)
        kind = ir.IntType(bits)
        value = builder.load(builder.bitcast(builder.gep(array.data, [at]), kind.as_pointer()))
        value.align = 1
        if is_big_endian != (sys.byteorder == "big"):
            value = builder.bswap(value)
        return value if bits == 64 else builder.zext(value, INT64)

    return lower


def _define_load(name: Callable[..., int], bits: int, is_big_endian: bool) -> None:
    type_callable(name)(lambda context: lambda data, at: types.int64)
    lower_builtin(name, types.Array, types.Integer)(_load(bits, is_big_endian))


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
    _define(memory.prefetch, _prefetch)
    _define_load(memory.read_u16, 16, is_big_endian=True)
    _define_load(memory.read_u32, 32, is_big_endian=True)
    _define_load(memory.read_i64, 64, is_big_endian=True)
    _define_load(memory.read_u16_little, 16, is_big_endian=False)
    _define_load(memory.read_u32_little, 32, is_big_endian=False)
    _define_load(memory.read_i64_little, 64, is_big_endian=False)
