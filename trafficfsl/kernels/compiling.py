"""From a Python kernel to a self-contained object file.

Run as a program, it prints the code of each MODULE:ENTRY that it is given, in hexadecimal.
"""

import pkgutil
import sys
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.extending import register_jitable

from trafficfsl.kernels import intrinsics
from trafficfsl.kernels.cache import ENTRY_SYMBOL, host_machine
from trafficfsl.kernels.calling import KERNELS

# Without Numba's runtime there is no reference counting, and nothing to link against.
OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def compile_entry(function: Callable[..., Any]) -> bytes:
    """Return machine code that exports `function` as `ENTRY_SYMBOL`."""
    kinds = [kind for name, kind in function.__annotations__.items() if name != "return"]
    signature = numba.int64(*map(_numba_type, kinds))
    compiled = numba.njit(signature, no_cpython_wrapper=True, **OPTIONS)(function)
    module = llvm.parse_assembly(compiled.inspect_llvm(signature.args))
    exported = compiled.overloads[signature.args].fndesc.mangled_name
    for symbol in module.functions:
        if symbol.name == exported:
            symbol.name = ENTRY_SYMBOL
        elif not symbol.is_declaration:
            symbol.linkage = "internal"
            symbol.add_function_attribute("alwaysinline")  # a call passes seven words an array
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


if __name__ == "__main__":
    entries = [pkgutil.resolve_name(name).__wrapped__ for name in sys.argv[1:]]
    intrinsics.define_all()
    for callee in KERNELS:
        register_jitable(**OPTIONS)(callee)
    for function in entries:
        print(compile_entry(function).hex())
