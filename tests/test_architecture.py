import ast
import graphlib
from pathlib import Path

import pytest

import trafficfsl

PACKAGE = Path(trafficfsl.__file__).parent
# From the top down. A part imports only parts of later rows.
LAYERS = {
    "trafficfsl": [
        {"__main__"},
        {"cli"},
        {"demo"},
        {"api"},
        {"evaluation", "sensor"},
        {"models"},
        {"sources"},
        {"network"},
        {"extract"},
        {"features"},
        {"table", "kernels", "cluster"},
        {"arguments", "storage", "threads", "progress", "text", "forking", "domains"},
        {"errors"},
    ],
    "trafficfsl.models": [
        {"model"},
        {"files", "feedback", "merging"},
        {"predicting"},
        {"unlabelled"},
        {"scoring", "enrolment"},
        {"admission"},
        {"state"},
        {"calibration"},
        {"groups", "expectation"},
        {"openset"},
        {"methods"},
        {"contract", "capabilities"},
        {"tokens"},
        {"data"},
        {"options"},
    ],
}


def module_name(path):
    parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


FILES = {module_name(path): path for path in PACKAGE.rglob("*.py")}


def imports_of(path):
    """Yield the modules that a file imports, inside functions and for type checking too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in FILES else node.module


IMPORTS = {module: {*imports_of(path)} for module, path in FILES.items()}


def part_of(module, package):
    return module.removeprefix(f"{package}.").partition(".")[0]


@pytest.mark.parametrize("package", LAYERS)
def test_imports_only_go_down(package):
    depths = {part: depth for depth, parts in enumerate(LAYERS[package]) for part in parts}
    inside = {module for module in FILES if module.startswith(f"{package}.")}
    links = {
        (part_of(module, package), part_of(imported, package))
        for module in inside
        for imported in IMPORTS[module] & inside
    }
    assert {(a, b) for a, b in links if a != b and depths[b] <= depths[a]} == set()


def test_no_files_import_each_other_in_a_circle():
    # The top file only lists the public names, and imports them on first use.
    graph = {module: imported for module, imported in IMPORTS.items() if module != "trafficfsl"}
    graphlib.TopologicalSorter(graph).prepare()


def test_only_the_methods_import_torch():
    users = {module for module, imported in IMPORTS.items() if "torch" in imported}
    assert users
    assert all(module.startswith("trafficfsl.models.methods.") for module in users)
