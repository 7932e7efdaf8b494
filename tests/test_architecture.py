import ast
from pathlib import Path

import pytest

import trafficfsl

PACKAGE = Path(trafficfsl.__file__).parent
# From the top down. A part imports only parts of later rows.
LAYERS = [
    {"__main__"},
    {"cli"},
    {"demo"},
    {"api"},
    {"evaluation"},
    {"models", "extract"},
    {"features"},
    {"table", "kernels", "cluster"},
    {"storage", "threads", "progress", "text"},
    {"errors"},
]
DEPTHS = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}
PARTS = {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")}


def imports_of(part):
    for path in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((prefix + alias.name).split(".") for alias in node.names)


@pytest.mark.parametrize("part", sorted(PARTS - {"__init__"}))
def test_imports_only_go_down(part):
    imported = list(imports_of(part))
    own = {names[1] for names in imported if names[0] == "trafficfsl"} - {part, "__version__"}
    assert {other for other in own if DEPTHS[other] <= DEPTHS[part]} == set()
    assert part == "models" or "torch" not in {names[0] for names in imported}
    assert part != "evaluation" or "extract" not in own
