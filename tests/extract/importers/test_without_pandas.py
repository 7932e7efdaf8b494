"""pandas is no dependency, though PyArrow needs it for some calls that do not say so."""

import subprocess
import sys
from pathlib import Path

PROGRAM = """
import sys

class NoPandas:
    def find_spec(self, name, *_):
        if name == "pandas":
            raise ModuleNotFoundError("No module named 'pandas'", name=name)

sys.meta_path.insert(0, NoPandas())
import pytest
sys.exit(pytest.main(sys.argv[1:]))
"""


def test_every_importer_passes_its_tests_without_pandas():
    others = [Path(__file__).parent, "--ignore", __file__, "-p", "no:cacheprovider", "-q"]
    done = subprocess.run([sys.executable, "-c", PROGRAM, *others], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "could not import 'pandas'" in done.stdout
