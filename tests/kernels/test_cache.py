import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import trafficfsl
from trafficfsl.features import catalogue, summary
from trafficfsl.features.series import Series, _replay, series_views
from trafficfsl.kernels import cache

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


def test_another_processor_gets_other_code(monkeypatch):
    name, features = cache.processor()
    key = cache.cache_key(_replay.__wrapped__)
    monkeypatch.setattr(cache, "processor", lambda: (f"{name}-2", features))
    assert cache.cache_key(_replay.__wrapped__) != key


@pytest.mark.parametrize(
    ("module", "name", "is_used"),
    [
        (summary, "PAUSE_SECONDS", True),  # by a callee's callee
        (catalogue, "FIRST_RUNS", True),  # as an attribute of its module
        (summary, "TLS_DATA_START", False),  # only by kernels that this entry does not reach
    ],
)
def test_an_entrys_key_follows_just_what_it_uses(monkeypatch, module, name, is_used):
    def fresh_digest():
        cache._describe_function.cache_clear()
        digest = cache.digest_of.__wrapped__(_replay.__wrapped__)
        cache._describe_function.cache_clear()
        return digest

    before = fresh_digest()
    monkeypatch.setattr(module, name, 2)
    assert (fresh_digest() != before) == is_used
