import pytest

import trafficfsl
from tests.support.commands import run


@pytest.fixture
def imported(tmp_path):
    """Run `import`, and return the flows or, if it is to fail, its message."""

    def imported(format, source, *options, status=0):
        output = tmp_path / "out.parquet"
        result = run("import", format, source, output, *options, status=status)
        return result.stderr if status else trafficfsl.read_flows(output)

    return imported


@pytest.fixture
def saved(tmp_path):
    def saved(text, name="in.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return saved
