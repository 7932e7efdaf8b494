import os
import platform
import subprocess
import sys
import types

import llvmlite
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pytest

from tests.extract import fuzz
from tests.extract.seeds import seeds
from trafficfsl.errors import UsageError
from trafficfsl.kernels import convention, dispatch, entry, machine_code
from trafficfsl.kernels.dispatch import Mode
from trafficfsl.table.settings import Settings

PROGRAM = """
import sys, pyarrow.feather
from tests.kernels.test_modes import dispatch, fuzz, table_of_seeds
pyarrow.feather.write_feather(table_of_seeds(), sys.argv[1])
print(dispatch.chosen_mode().value)
if sys.argv[2:]:
    fuzz.fuzz(int(sys.argv[2]), seed=1)
"""


def table_of_seeds():
    by_headers, by_content = seeds()
    task = fuzz.task_of(by_headers + by_content, Settings())
    return pa.Table.from_batches(task.batches())


@pytest.fixture
def output_with(tmp_path, request):
    """Run the program in an environment, and check that it gives this process's table."""

    def output_with(environment, *arguments):
        command = [sys.executable, "-c", PROGRAM, tmp_path / "table", *arguments]
        folder = request.config.rootpath
        shown = subprocess.check_output(
            command, env=os.environ | environment, cwd=folder, text=True
        )
        expected = table_of_seeds()
        assert expected["ja4"].null_count < len(expected) - 10
        assert pyarrow.feather.read_table(tmp_path / "table").equals(expected)
        return shown

    return output_with


def test_plain_python_gives_the_same_table(output_with):
    assert output_with({"NUMBA_DISABLE_JIT": "1"}) == "python\n"


def test_stock_numba_gives_the_same_table_and_mutated_captures_cause_no_fault(output_with):
    """These are one test because each would spend most of its time compiling."""
    environment = {dispatch.VARIABLE: "numba", "NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "0"}
    mode, fuzzing = output_with(environment, "20000").splitlines()
    assert mode == "numba"
    assert fuzzing.endswith("no fault.")


@pytest.fixture
def mode_here(monkeypatch):
    monkeypatch.delenv("NUMBA_DISABLE_JIT", raising=False)
    monkeypatch.delenv(dispatch.VARIABLE, raising=False)
    return dispatch.chosen_mode.__wrapped__


@pytest.mark.parametrize(
    ("system", "machine", "release", "expected"),
    [
        ("linux", "x86_64", "0.50.0", Mode.CACHED),
        ("linux", "x86_64", "0.51.0rc1", Mode.NUMBA),
        ("linux", "aarch64", "0.50.0", Mode.NUMBA),
        ("darwin", "x86_64", "0.50.0", Mode.NUMBA),
        ("win32", "AMD64", "0.50.0", Mode.NUMBA),
    ],
)
def test_the_fast_loader_runs_only_where_it_is_tested(
    mode_here, monkeypatch, system, machine, release, expected
):
    monkeypatch.setattr(dispatch, "sys", types.SimpleNamespace(platform=system))
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(llvmlite, "__version__", release)
    assert mode_here() == expected


def test_an_unknown_mode_is_refused(mode_here, monkeypatch):
    monkeypatch.setenv(dispatch.VARIABLE, "nunba")
    with pytest.raises(UsageError, match="Did you mean 'numba'"):
        mode_here()


def doubled(value: int) -> int:
    return 2 * value


def test_another_calling_convention_is_noticed_when_compiling(monkeypatch):
    from trafficfsl.kernels import compiler

    assert compiler.compile_entry(doubled)
    monkeypatch.setattr(convention, "LEADING_WORDS", (*convention.LEADING_WORDS, "ptr"))
    with pytest.raises(convention.ConventionError):
        compiler.compile_entry(doubled)


def test_stock_numba_then_takes_over(monkeypatch):
    def refuse(function):
        raise convention.ConventionError

    monkeypatch.setattr(machine_code, "runner_of", refuse)
    monkeypatch.setattr(dispatch, "ENTRIES", [])
    assert entry(doubled)(21) == 42


def test_an_arrays_address_is_numpys_own():
    array = np.arange(9, dtype=np.int32)[2:]
    assert convention.words_of([array.dtype], [array])[4] == array.ctypes.data
