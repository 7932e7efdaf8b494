"""From a Python kernel to a self-contained object file. The only module that imports Numba."""

from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.extending import register_jitable

from trafficfsl.kernels.cache import ENTRY_SYMBOL, host_machine

# Without Numba's runtime there is no reference counting, and nothing to link against.
OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_registered: set[Callable[..., Any]] = set()


def compile_entry(function: Callable[..., Any], kernels: Sequence[Callable[..., Any]]) -> bytes:
    """Return machine code that exports `function` as `ENTRY_SYMBOL`."""
    for callee in set(kernels) - _registered:
        register_jitable(**OPTIONS)(callee)
        _registered.add(callee)
    kinds = [kind for name, kind in function.__annotations__.items() if name != "return"]
    signature = numba.int64(*map(_numba_type, kinds))
    compiled = numba.njit(signature, no_cpython_wrapper=True, **OPTIONS)(function)
    module = llvm.parse_assembly(compiled.inspect_llvm(signature.args))
    exported = compiled.overloads[signature.args].fndesc.mangled_name
    for symbol in module.functions:
        if symbol.name == exported:
            symbol.name = ENTRY_SYMBOL
        elif not symbol.is_declaration:
            symbol.linkage = "internal"  # lets LLVM inline callees and drop unused arguments
    machine = host_machine()
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


def _numba_type(kind: Any) -> Any:
    if kind is int:
        return numba.int64
    if hasattr(kind, "__metadata__"):
        return numba.from_dtype(kind.__metadata__[0])[::1]
    fields = [_numba_type(field) for field in kind.__annotations__.values()]
    return numba.types.BaseTuple.from_types(fields, kind)
