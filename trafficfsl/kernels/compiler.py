"""From a Python kernel to a self-contained object file.

Run as a program, it prints the code of each line MODULE:ENTRY that it reads, in hexadecimal.
"""

import gc
import pkgutil
import sys
from typing import Any

import llvmlite.binding as llvm
import numba

from trafficfsl.kernels import convention
from trafficfsl.kernels.language import OUTLINED, Kernel, parameter_types
from trafficfsl.kernels.machine_code import CONVENTION_STATUS, ENTRY_SYMBOL, host_machine
from trafficfsl.kernels.stock import register_kernels

# Without Numba's runtime there is no reference counting, and nothing to link against.
OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
SYMBOL_CHARACTERS = 80
ARRAY_FIELDS = ("meminfo", "parent", "nitems", "itemsize", "data", "shape", "strides")


def compile_entry(function: Kernel) -> bytes:
    """Return machine code that exports `function` as `ENTRY_SYMBOL`."""
    kinds = parameter_types(function)
    signature = numba.int64(*map(_numba_type, kinds))
    compiled = numba.njit(signature, no_cpython_wrapper=True, **OPTIONS)(function)
    module = llvm.parse_assembly(compiled.inspect_llvm(signature.args))
    exported = compiled.overloads[signature.args].fndesc.mangled_name
    check_convention(module.get_function(exported), kinds)
    for number, variable in enumerate(module.global_variables):
        if not variable.is_declaration:
            variable.linkage = "internal"
            variable.name = f"constant_{number}"
    for symbol in module.functions:
        if symbol.name == exported:
            symbol.name = ENTRY_SYMBOL
        elif not symbol.is_declaration:
            symbol.linkage = "internal"
            # Most are worth inlining, since a call passes seven words for each array.
            symbol.add_function_attribute("noinline" if _is_outlined(symbol) else "alwaysinline")
            symbol.name = symbol.name[:SYMBOL_CHARACTERS]  # the rest spells out every record
    machine = host_machine()
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


def check_convention(symbol: Any, kinds: list[Any]) -> None:
    """Raise unless the compiled function takes the words that `convention` lays out."""
    expected = [*convention.LEADING_WORDS, *convention.word_types(kinds)]
    result_type, *found = map(str, symbol.global_value_type.elements)
    array_model = numba.core.datamodel.default_manager[numba.uint8[::1]]
    positions = [array_model.get_field_position(name) for name in ARRAY_FIELDS]
    if result_type != convention.STATUS or found != expected or positions != sorted(positions):
        raise convention.ConventionError(
            f"Numba {numba.__version__} calls functions in a way that trafficfsl does not know."
        )


def _is_outlined(symbol: Any) -> bool:
    paths = ([*callee.__module__.split("."), callee.__name__] for callee in OUTLINED)
    mangled = ("".join(f"{len(part)}{part}" for part in path) for path in paths)
    return any(name in symbol.name for name in mangled)


def _numba_type(kind: Any) -> Any:
    if kind is int:
        return numba.int64
    if hasattr(kind, "__metadata__"):
        return numba.from_dtype(kind.__metadata__[0])[::1]
    fields = [_numba_type(field) for field in kind.__annotations__.values()]
    return numba.types.BaseTuple.from_types(fields, kind)


def _keep_numba_from_loading() -> None:
    """Numba would make machine code of each kernel with all its callees, and none of it would run.

    That takes two fifths of the time.
    """
    for method in ("_add_module", "set_env"):
        setattr(numba.core.codegen.JITCPUCodegen, method, lambda *arguments: None)


def main() -> int:
    gc.disable()  # it would take an eighth of the time, and this process ends soon
    _keep_numba_from_loading()
    try:
        for name in sys.stdin:
            function = pkgutil.resolve_name(name.strip()).__wrapped__
            register_kernels(**OPTIONS)
            print(compile_entry(function).hex(), flush=True)
    except convention.ConventionError as error:
        print(error, file=sys.stderr)
        return CONVENTION_STATUS
    return 0


if __name__ == "__main__":
    sys.exit(main())
