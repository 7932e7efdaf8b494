import importlib
import shutil
import sys
from pathlib import Path

import polars as pl
import pytest

RECIPES = Path(__file__).parents[2] / "models"


@pytest.fixture
def recipe_named(monkeypatch):
    monkeypatch.syspath_prepend(RECIPES)
    return importlib.import_module


def test_a_cell_is_computed_again_when_its_data_or_code_changes(
    recipe_named, tmp_path, monkeypatch
):
    recipe = recipe_named("recipe")
    code = tmp_path / "code"
    code.mkdir()
    monkeypatch.setattr(recipe, "__file__", shutil.copy(recipe.__file__, code))
    table = tmp_path / "flows.parquet"
    table.write_text("first")
    monkeypatch.setattr(sys, "argv", ["recipe", str(table), "--runs", str(tmp_path)])
    counter = iter(range(9))

    def cell(name="a b"):
        return recipe.Experiment("", ["flows"], ["all"]).cell(name, next, counter)

    assert [cell(), cell()] == [0, 0]
    assert cell("a/b") == 1
    table.write_text("other")
    assert cell() == 2
    (code / "helper.py").write_text("RATE = 2")
    assert cell() == 3


def test_cleaning_drops_chatter_and_flows_of_two_packets(recipe_named):
    flows = pl.DataFrame(
        [
            ("kept", "192.0.2.1", 443, [1, 2, 3]),
            ("kept", "2001:db8::ff02:1", 5222, [1, 2, 3]),
            ("kept", None, None, [1, 2, 3]),
            ("short", "192.0.2.1", 443, [1, 2]),
            ("dns", "192.0.2.1", 53, [1, 2, 3]),
            ("multicast", "239.255.255.250", 9, [1, 2, 3]),
            ("multicast", "ff02::1:3", 9, [1, 2, 3]),
            ("broadcast", "192.0.2.255", 9, [1, 2, 3]),
        ],
        schema=["label", "server_ip", "server_port", "sizes"],
        orient="row",
    )
    cleaned = recipe_named("first_paper").cleaned
    assert cleaned(flows)["label"].to_list() == ["kept"] * 3
    marked = flows.with_columns(chatter=pl.col("label") != "dns")
    assert cleaned(marked)["label"].to_list() == ["dns"]


@pytest.mark.parametrize(("classes", "expected"), [(40, [24, 8, 8]), (500, [320, 80, 100])])
def test_classes_are_split_by_popularity_as_in_the_paper(recipe_named, classes, expected):
    labels = [f"{number:03}" for number in range(classes)] + ["039"]
    split = recipe_named("recipe").by_popularity(pl.DataFrame({"label": labels}))
    assert [len(names) for names in split] == expected
    assert split[0][:2] == ["039", "000"]
