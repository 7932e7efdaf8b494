import os
import subprocess
import sys


def test_mutated_captures_cause_no_fault(request):
    command = [sys.executable, "-m", "tests.extract.fuzz", "40000", "1"]
    options = {"env": os.environ | {"NUMBA_BOUNDSCHECK": "1"}, "cwd": request.config.rootpath}
    done = subprocess.run(command, capture_output=True, text=True, timeout=280, **options)
    assert done.returncode == 0 and "no fault" in done.stdout, done.stderr
