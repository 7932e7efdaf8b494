import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import trafficfsl
from trafficfsl.features.series import Series, series_views

PROGRAM = """
import logging, sys, numpy as np
from trafficfsl.features.series import Series, series_views
logging.basicConfig(level=logging.INFO)
series = Series(np.array([0, 1]), np.array([77], np.int32), np.zeros(1, np.float32))
print(series_views(series, np.zeros(1), ())[0, 0, 0], "numba" in sys.modules)
"""


def test_code_is_compiled_once_survives_a_race_and_is_never_stale(tmp_path):
    package = tmp_path / "trafficfsl"
    shutil.copytree(
        Path(trafficfsl.__file__).parent,
        package,
        ignore=shutil.ignore_patterns("__pycache__", "sample"),
    )
    # The home folder cannot be written to, so the cache goes to the temporary one.
    environment = os.environ | {
        "XDG_CACHE_HOME": "/dev/null/home",
        "NUMBA_CACHE_DIR": "",
        "TMPDIR": str(tmp_path),
    }

    def start():
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(
            [sys.executable, "-B", "-c", PROGRAM], cwd=tmp_path, env=environment, **pipes
        )

    results = [process.communicate() for process in (start(), start())]
    assert [out for out, _ in results] == ["77.0 False\n"] * 2
    assert any("Compiling" in err for _, err in results)
    assert start().communicate() == ("77.0 False\n", "")

    callee = package / "features/summary.py"
    callee.write_text(callee.read_text().replace("= size * (1 - 2 * side)", "= 5"))
    assert start().communicate()[0] == "5.0 False\n"


def test_an_array_of_the_wrong_type_never_reaches_machine_code():
    with pytest.raises(TypeError, match="int32"):
        series_views(
            Series(np.array([0, 1]), np.array([1.5]), np.zeros(1, np.float32)), np.zeros(1), ()
        )
