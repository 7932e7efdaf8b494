import json
import pickle
from unittest import mock

import numpy as np
import polars as pl
import pytest
import safetensors
import safetensors.numpy
import torch
from polars.testing import assert_frame_equal

import trafficfsl
from tests.support.commands import run
from trafficfsl.demo import SAMPLE
from trafficfsl.models.files.container import read_model
from trafficfsl.models.predicting import batches
from trafficfsl.storage import locate
from trafficfsl.table.settings import Settings

BOTH = pytest.mark.parametrize("method", ["fingerprint", "cl-metaflow"])
VERDICT = ["prediction", "nearest", "confidence", "novelty"]


def first(sample, **counts):
    return pl.concat(sample.filter(label=label).head(count) for label, count in counts.items())


@BOTH
@pytest.mark.parametrize("counts", [(5, 5, 5), (32, 1, 3), (1, 1, 1)])
def test_tiny_and_imbalanced_tables_train(sample, method, counts):
    flows = first(sample, **dict(zip(("https", "ssh", "quic"), counts)))
    model = trafficfsl.fit(flows, method, epochs=None if counts == (5, 5, 5) else 1)
    result = model.predict(sample.filter(pl.col("label").is_in(model.classes)))
    assert (result["nearest"] == result["label"]).mean() > 0.9
    assert result["confidence"].is_finite().all() and result["novelty"].is_finite().all()


@BOTH
def test_the_same_seed_gives_the_same_model_and_leaves_torch_alone(applications, method, tmp_path):
    state = torch.get_rng_state()
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        trafficfsl.fit(applications, method, seed=seed, epochs=1).save(
            tmp_path / f"{name}.safetensors"
        )
    a, b, c = (safetensors.numpy.load_file(path) for path in sorted(tmp_path.iterdir()))
    assert all(np.array_equal(a[name], b[name]) for name in a)
    assert any(not np.array_equal(a[name], c[name]) for name in a if name.startswith("encoder/"))
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize(
    "options",
    [
        {"views": "flow"},
        {"supcon_views": "each", "supcon_mean": "outside", "views": ["protocol", "flow"]},
    ],
)
def test_variants_of_cl_metaflow_learn(sample, options):
    model = trafficfsl.fit(sample.filter(number=1), "cl-metaflow", epochs=1, **options)
    assert model.embed(sample).shape[1] == 256 * len(model.state.learner.options.views)
    assert (model.predict(sample)["nearest"] == sample["label"]).mean() > 0.8


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
@pytest.mark.parametrize("method", ["cl-metaflow", "supcon", "maml"])
def test_a_model_from_a_gpu_runs_on_a_cpu(sample, method, tmp_path):
    trafficfsl.fit(sample, method, epochs=1, device="cuda").save(tmp_path / "m.safetensors")
    result = trafficfsl.load_model(tmp_path / "m.safetensors", device="cpu").predict(sample)
    assert (result["nearest"] == result["label"]).mean() > 0.5


def test_no_labels_or_one_class_say_what_to_do(sample):
    with pytest.raises(trafficfsl.TrafficError, match=r"no labels.*--label NAME"):
        trafficfsl.fit(sample.with_columns(label=None))
    with pytest.raises(trafficfsl.TrafficError, match=r"two classes.*another class"):
        trafficfsl.fit(sample.filter(label="ssh"))


def test_flows_without_payload_are_counted_and_keep_their_rows(sample, caplog):
    emptied = pl.when(pl.int_range(pl.len()) % 8 == 1).then([]).otherwise
    flows = sample.with_columns(
        emptied(name).alias(name) for name in ("sizes", "directions", "gaps")
    )
    with caplog.at_level("INFO"):
        model = trafficfsl.fit(flows)
    result = model.predict(flows, explain=True)
    assert (
        "40 of 320 flows, which have no payload" in caplog.text and len(model.state.enrolled) == 280
    )
    assert result.select(VERDICT).row(1) == (None,) * 4 and result["nearest"].null_count() == 40
    assert (result["nearest"] == result["label"]).sum() == 280
    assert model.predict(flows[1], by="capture").select(VERDICT).row(0) == (None,) * 4
    assert not model.embed(flows)[1].any()


def test_a_frame_may_be_filtered_sliced_and_joined(model, sample):
    whole = model.predict(sample)
    order = [*range(300, 100, -3), *range(7, 50)]
    pieces = pl.concat(
        [sample[101:301].reverse().gather_every(3), sample.slice(7, 43)], rechunk=False
    )
    assert model.predict(pieces).equals(whole[order])


@BOTH
def test_no_model_reads_or_holds_what_identifies_a_flow(sample, method, tmp_path):
    model = trafficfsl.fit(sample, method, epochs=1)
    anonymous = sample.drop(
        "client_ip",
        "server_ip",
        "client_port",
        "server_port",
        "start_time",
        "server_name",
        "alpn",
        "ja4",
        "capture",
    )
    assert model.predict(anonymous).select(VERDICT).equals(model.predict(sample).select(VERDICT))
    model.save(tmp_path / "m.safetensors")
    stored = read_model(locate(tmp_path / "m.safetensors"))
    unpacked = [array.tobytes() for group in stored.groups.values() for array in group.values()]
    content = json.dumps(stored.description).encode() + b"".join(unpacked)
    flow = sample.row(0, named=True)
    assert np.array(flow["sizes"][:1], np.int32).tobytes() in content  # the search can find things
    microseconds = sample["start_time"].dt.epoch("us")[:1].to_numpy().tobytes()
    ports = sample["client_port"][:3].to_numpy().tobytes()
    for secret in (flow["client_ip"].encode(), b"localhost", b".pcap", microseconds, ports):
        assert secret not in content


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"packets": 10}, "packets 10, not 64"),
        ({"series": "all"}, "series all, not payload"),
        ({"idle_timeout": 30}, "idle_timeout 30, not 120"),
    ],
)
def test_a_table_with_other_settings_is_refused_by_name(model, options, message):
    with pytest.raises(trafficfsl.TrafficError, match=message):
        model.predict(trafficfsl.extract_flows(SAMPLE / "ssh", **options))


def test_a_longer_series_is_cut_and_captures_get_the_models_settings(sample):
    model = trafficfsl.fit(trafficfsl.extract_flows(SAMPLE, packets=9, series="payload"))
    assert pl.concat(trafficfsl.iter_predictions(model, SAMPLE)).equals(
        model.predict(sample.drop("number"))
    )


@pytest.mark.parametrize("method", ["fingerprint", "cl-metaflow", "baseline-nn"])
@pytest.mark.parametrize("packets", [64, 100])
def test_a_model_of_an_import_is_right_on_captures(sample, method, packets, tmp_path):
    sample.select("label", "capture", "sizes", "directions").write_parquet(tmp_path / "in.parquet")
    run(
        "import",
        "sequences",
        tmp_path / "in.parquet",
        table := tmp_path / "t.parquet",
        "--packets",
        packets,
    )
    model = trafficfsl.fit(table, method, epochs=1)
    assert (
        model.predict(sample)
        .select(VERDICT)
        .equals(model.predict(trafficfsl.read_flows(table)).select(VERDICT))
    )


def long_flows(packets, telling_at):
    """Three classes that differ in one packet."""
    rows = [
        {
            "label": f"page{page}",
            "capture": f"page{page}/{load}",
            "sizes": [300 + 50 * page if at == telling_at else 90 for at in range(24)],
            "directions": [1, -1] * 12,
        }
        for page in range(3)
        for load in range(4)
    ]
    return trafficfsl.import_flows(pl.DataFrame(rows), packets=packets)


def test_a_shorter_series_gets_a_new_head_and_a_warning():
    model = trafficfsl.fit(long_flows(64, telling_at=2), "bag-of-sizes")
    with pytest.warns(trafficfsl.TrafficWarning, match="packets 20, not 64.*fitted again"):
        found = model.predict(long_flows(20, telling_at=2))
    assert found["nearest"].equals(found["label"])


@pytest.mark.filterwarnings("ignore:These flows tell less")
def test_false_alarms_of_one_call_on_a_shorter_series_leave_the_next_call_alone():
    model = trafficfsl.fit(long_flows(64, telling_at=2))
    shorter = long_flows(20, telling_at=2)
    assert model.predict(shorter, false_alarms=1e-12)["prediction"].is_null().all()
    found = model.predict(shorter, false_alarms=0.5)
    assert found["prediction"].equals(found["label"])


def test_a_worker_without_the_clients_gpu_can_refit_a_model(sample, applications):
    with mock.patch.object(torch.cuda, "is_available", lambda: True):
        state = trafficfsl.fit(sample.filter(number=1), device="cuda").state
    on_worker = pickle.loads(pickle.dumps(state))
    with mock.patch.object(torch.cuda, "is_available", lambda: False):
        assert on_worker.restricted_to(applications).settings.view_scope == "series"


def test_numbers_from_numpy_serve_as_options(sample, tmp_path):
    trafficfsl.fit(sample.filter(number=1), seed=np.int64(3)).save(tmp_path / "m.safetensors")
    assert trafficfsl.load_model(tmp_path / "m.safetensors").state.learner.options.seed == 3


@pytest.mark.parametrize("options", [{"explain": True}, {"context": True}, {"by": "capture"}])
def test_a_batch_that_is_cut_up_for_many_classes_gives_the_same_rows(model, sample, options):
    whole = model.predict(sample, **options)
    with mock.patch.object(batches, "SCORES_AT_ONCE", 100 * len(model.classes)):
        assert_frame_equal(model.predict(sample, **options), whole)


def test_a_model_of_whole_flows_refuses_an_import(sample, applications):
    with pytest.raises(trafficfsl.TrafficError, match="views of the series only"):
        trafficfsl.fit(sample, "cl-metaflow", epochs=0).predict(applications)


def test_the_default_method_does_without_times_where_a_table_has_none(model, sample):
    settings = Settings(view_scope="series", unknown=("protocol", "times")).to_json()
    result = model.predict(sample.drop("gaps", "protocol").with_columns(settings=pl.lit(settings)))
    assert (result["nearest"] == result["label"]).mean() > 0.95


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("fingerprint", {"network": "cnn4"}),
        ("fingerprint", {"max_depth": 3}),
        ("protonet", {"augment": "loss"}),
        ("baseline", {"train_ways": 3}),
        ("random-forest", {"views": "flow"}),
    ],
)
def test_a_method_refuses_the_options_of_others(sample, method, options):
    with pytest.raises(
        trafficfsl.UsageError, match=f"{method} has no option '{next(iter(options))}'"
    ):
        trafficfsl.fit(sample, method, **options)


@pytest.mark.parametrize("form", ["pandas", "arrow", "lazy", "list", "table", "captures"])
def test_flows_may_come_in_any_form(model, sample, form, tmp_path):
    sample.write_parquet(tmp_path / "flows.parquet")
    flows = {
        "pandas": sample.to_pandas,
        "arrow": sample.to_arrow,
        "lazy": sample.lazy,
        "list": lambda: [sample.head(100), sample.tail(-100)],
        "table": lambda: tmp_path / "flows.parquet",
        "captures": lambda: SAMPLE,
    }[form]()
    assert model.predict(flows).select(VERDICT).equals(model.predict(sample).select(VERDICT))
    assert np.array_equal(model.embed(flows), model.embed(sample))
    assert model.enroll(flows, replace=True).classes == model.classes
