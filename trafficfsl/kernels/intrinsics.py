"""The LLVM code of the operations in `memory`."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from trafficfsl.kernels import memory

CACHE_LINE_BYTES = 64
BYTE_POINTER, INT32, INT64 = ir.IntType(8).as_pointer(), ir.IntType(32), ir.IntType(64)


def _copy(builder: Any, size: int, source: Any, target: Any) -> None:
    cgutils.raw_memmove(builder, target, source, INT64(size), 1)


def _clear(builder: Any, size: int, record: Any) -> None:
    cgutils.memset(builder, record, INT64(size), 0)


def _prefetch(builder: Any, size: int, record: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [BYTE_POINTER, INT32, INT32, INT32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    for offset in {*range(0, size, CACHE_LINE_BYTES), size - 1}:
        for_writing, keep_close, is_data = INT32(1), INT32(3), INT32(1)
        line = builder.gep(record, [INT64(offset)])
        builder.call(function, [line, for_writing, keep_close, is_data])


def _add_scaled(builder: Any, size: int, source: Any, factor: Any, target: Any) -> None:
    lanes = ir.VectorType(ir.FloatType(), size // 4)
    source, target = (builder.bitcast(record, lanes.as_pointer()) for record in (source, target))
    first = builder.insert_element(lanes(None), factor, INT32(0))
    factors = builder.shuffle_vector(first, first, ir.VectorType(INT32, lanes.count)(None))
    scaled = builder.fmul(builder.load(source, align=4), factors)
    builder.store(builder.fadd(builder.load(target, align=4), scaled), target, align=4)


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


def define_all() -> None:
    _define(memory.copy_record, _copy)
    _define(memory.clear_record, _clear)
    _define(memory.add_scaled, _add_scaled)
    _define(memory.prefetch, _prefetch)
