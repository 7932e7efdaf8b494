"""Arguments of the wrong type, options that cannot apply, and conditions as expressions."""

import dataclasses
import inspect
import ipaddress
import json
from collections.abc import Iterator

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import trafficfsl
from trafficfsl import Model, UsageError
from trafficfsl.demo import SAMPLE
from trafficfsl.evaluation.protocol import Protocol
from trafficfsl.models.methods import registry
from trafficfsl.table.settings import EXTRACTION_OPTIONS

CAPTURE = SAMPLE / "ssh/ssh-4.pcap.gz"
CALLS = {name: getattr(trafficfsl, name) for name in trafficfsl.__all__ if name.islower()}
CALLS |= {
    f"Model.{name}": member
    for name, member in inspect.getmembers(Model, inspect.isfunction)
    if not name.startswith("_")
}
EXTRACTION = [*EXTRACTION_OPTIONS, "label", "labels", "join", "jobs"]
IMPORT = ["packets", "series", "label", "label_column", "gap_unit", "payload_sizes"]
PROTOCOL = {field.name for field in dataclasses.fields(Protocol)} - {"episodic", "has_background"}
MORE_OPTIONS = {
    **dict.fromkeys(["extract_flows", "extract_table", "iter_flows"], EXTRACTION),
    **dict.fromkeys(["import_flows", "import_table"], IMPORT),
    "fit": registry.option_names("fingerprint"),
    "evaluate": [*PROTOCOL, *registry.option_names("fingerprint")],
}
IS_SSH = pl.col("label") == "ssh"


def finished(result):
    return list(result) if isinstance(result, Iterator) else result


@pytest.mark.parametrize("wrong", [object(), 1j, [[object()]]], ids=["object", "number", "list"])
@pytest.mark.parametrize("name", CALLS)
def test_any_argument_of_the_wrong_type_is_a_usage_error(tmp_path, sample, model, name, wrong):
    right = {
        **dict.fromkeys(["self", "model", "models", "other"], model),
        **dict.fromkeys(["flows", "tables", "grouped", "source"], sample),
        **dict.fromkeys(["inputs", "subject"], CAPTURE),
        **dict.fromkeys(["output", "path"], tmp_path / "out.parquet"),
        "names": {"ssh": "shell"},
        "events": [],
        "module": dict,
    }
    if name == "watch":
        right["source"] = tmp_path
    parameters = inspect.signature(CALLS[name]).parameters.values()
    named = [each for each in parameters if not each.kind.name.startswith("VAR_")]
    given = {p.name: right[p.name] for p in named if p.default is p.empty or p.name == "flows"}
    escaped = {}
    for option in {*(each.name for each in named), *MORE_OPTIONS.get(name, ())} - {"self"}:
        is_table = name.startswith("import") and option == "source"  # a list may be one
        expected = trafficfsl.TrafficError if is_table else UsageError
        try:
            finished(CALLS[name](**given | {option: wrong}))
            escaped[option] = "accepted"
        except expected:
            pass
        except Exception as error:
            escaped[option] = repr(error)
    assert escaped == {}


@pytest.mark.parametrize("method", ["cl-metaflow", "random-forest"])
def test_a_methods_own_options_are_checked(sample, method):
    for option in registry.option_names(method):
        with pytest.raises(UsageError, match=f"{option} must be"):
            trafficfsl.fit(sample, method, **{option: object()})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.rename({"ssh": None}), "names must be a dict, each value a string or a whole"),
        (lambda m: m.predict(CAPTURE, explain="no"), "explain must be True or False, not 'no'."),
        (lambda m: m.predict(CAPTURE, bye="host"), "no option 'bye'. Did you mean 'by'"),
        (lambda m: m.save(None), "path must be a path, not None."),
        (lambda m: m.enroll(background=CAPTURE, label="a"), "A background has no labels"),
        (lambda m: trafficfsl.drift("m.safetensors", CAPTURE), "model must be a Model, as from"),
        (lambda m: trafficfsl.extract_flows(CAPTURE, jobs="2"), "jobs must be a whole number"),
        (lambda m: trafficfsl.evaluate(SAMPLE, closed_set=True, ways=3), "Leave out ways"),
    ],
)
def test_the_message_names_the_argument(model, call, message):
    with pytest.raises(UsageError, match=message):
        call(model)


def test_the_usual_stand_ins_are_accepted(sample, model):
    options = {"packets": np.int64(8), "idle_timeout": np.float32(5), "keep_going": np.True_}
    assert trafficfsl.extract_flows(CAPTURE, **options)["sizes"].list.len().max() == 8
    assert "7" not in model.rename({"ssh": 7}).forget(iter([7])).classes
    everywhere = [ipaddress.ip_network("0.0.0.0/0")]
    assert trafficfsl.hosts(sample, local=everywhere).equals(
        trafficfsl.hosts(sample, local="0.0.0.0/0")
    )


@pytest.mark.parametrize("option", [{"label": "a"}, {"packets": 5}, {"jobs": 2}, {"pakets": 5}])
def test_an_option_of_extraction_is_refused_for_a_table(sample, option):
    with pytest.raises(UsageError, match=next(iter(option))):
        next(trafficfsl.iter_flows(sample, **option))


def test_a_table_may_be_given_the_options_that_it_was_made_with(sample, model):
    assert sum(map(len, trafficfsl.iter_flows(sample, **model.extraction_options))) == len(sample)


@pytest.mark.parametrize(
    "condition",
    [
        IS_SSH,
        pl.col("label").is_in(pl.Series(["ssh", "git"]).implode()),
        pl.col("server_name").str.contains("a"),  # mostly null
        pl.any_horizontal(cs.ends_with("_port") == 22),
        pl.col("sizes").list.eval(pl.element() > 1000).list.any(),
        pl.col("label").map_elements(lambda label: label < "h", pl.Boolean),
        pl.lit(False),
    ],
    ids=range(7),
)
def test_an_expression_chooses_the_flows_that_filter_does(tmp_path, sample, condition):
    sample.write_parquet(table := tmp_path / "flows.parquet")
    expected = sample.filter(condition).select("community_id")
    for flows in (table, sample):
        assert trafficfsl.read_flows(flows, ["community_id"], condition).equals(expected)


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        (pl.col("duration") > pl.col("duration").mean(), "depends on other flows"),
        ("duration > AVG(duration)", "depends on other flows"),
        (pl.col("lable") == "ssh", "Did you mean 'label'"),
        (pl.col("label"), "fails"),
        (pl.col("duration"), "fails"),
    ],
    ids=range(5),
)
def test_a_condition_that_cannot_be_right_is_refused(sample, condition, message):
    with pytest.raises(UsageError, match=message):
        trafficfsl.read_flows(sample, where=condition)


def test_training_takes_expressions_as_it_does_sql(sample):
    by_sql = trafficfsl.fit(
        sample,
        where="number <= 2",
        background_where="label IN ('git', 'redis')",
        background_except="label = 'git'",
    )
    by_expression = trafficfsl.fit(
        sample,
        where=pl.col("number") <= 2,
        background_where=pl.col("label").is_in(["git", "redis"]),
        background_except=pl.col("label") == "git",
    )
    assert not {"git", "redis"} & {*by_expression.classes}
    assert by_expression.predict(sample, where=IS_SSH).equals(by_sql.predict(sample.filter(IS_SSH)))


def test_an_evaluation_with_expressions_is_repeated_if_they_are_given_again(tmp_path, sample):
    conditions = {"where": ~IS_SSH, "test_where": pl.col("number") > 2}
    result = trafficfsl.evaluate(sample, "bag-of-sizes", **conditions).to_dict()
    by_sql = trafficfsl.evaluate(
        sample, "bag-of-sizes", where="label <> 'ssh'", test_where="number > 2"
    )
    (path := tmp_path / "result.json").write_text(json.dumps(result))
    with pytest.raises(UsageError, match="where as Python objects"):
        trafficfsl.evaluate(sample, repeat=path)
    again = trafficfsl.evaluate(sample, repeat=path, **conditions)
    assert "Every number is the same" in again.notes[-1]
    assert again.table().select(cs.numeric()).equals(by_sql.table().select(cs.numeric()))
