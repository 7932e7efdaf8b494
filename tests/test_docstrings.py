"""Each public function describes its parameters, and has an example that runs."""

import contextlib
import doctest
import inspect
import re

import pytest

import trafficfsl
from trafficfsl.demo import save_captures

pytestmark = pytest.mark.xdist_group("docstrings")

PUBLIC = {name: getattr(trafficfsl, name) for name in trafficfsl.__all__}
CALLS = {name: value for name, value in PUBLIC.items() if inspect.isfunction(value)}
CALLS["FlowClassifier"] = trafficfsl.FlowClassifier
CALLS |= {
    f"Model.{name}": value
    for name, value in inspect.getmembers(trafficfsl.Model, inspect.isfunction)
    if not name.startswith("_")
}


def run_examples(name, docstring, names):
    """Return the names that there are afterwards."""
    test = doctest.DocTestParser().get_doctest(docstring, names, name, None, None)
    results = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test, clear_globs=False)
    assert results.attempted > 0 and results.failed == 0
    return test.globs


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    save_captures(folder := tmp_path_factory.mktemp("examples"))
    with contextlib.chdir(folder):
        return folder, run_examples("trafficfsl", trafficfsl.__doc__, {})


@pytest.mark.parametrize("name", CALLS)
def test_the_parameters_are_described(name):
    words = re.findall(r"\w+", inspect.getdoc(CALLS[name]).partition(">>>")[0])
    assert {*inspect.signature(CALLS[name]).parameters} - {"self", *words} == set()


@pytest.mark.parametrize("name", CALLS)
def test_the_example_runs(name, prepared):
    folder, names = prepared
    with contextlib.chdir(folder):
        run_examples(name, inspect.getdoc(CALLS[name]), names)
