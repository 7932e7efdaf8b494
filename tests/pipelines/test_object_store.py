import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

import trafficfsl
from tests.support import s3
from tests.support.captures import many_flows
from tests.support.commands import run, start
from trafficfsl import storage
from trafficfsl.demo import SAMPLE

pytestmark = pytest.mark.xdist_group("s3")


class Bucket:
    def __init__(self, port, store):
        self.port = port
        self.store = store

    def __truediv__(self, path):
        return s3.uri(f"bucket/{path}", self.port)

    def put(self, path, content):
        with self.store.open_output_stream(f"bucket/{path}", compression=None) as file:
            file.write(content)

    def get(self, path):
        return self.store.open_input_file(f"bucket/{path}").read()


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    if not (weed := shutil.which("weed")):
        pytest.skip("SeaweedFS's `weed`, the S3 server, is not on PATH")
    with s3.server(weed, tmp_path_factory.mktemp("s3")) as (port, store):
        yield Bucket(port, store)


def test_captures_tables_models_and_predictions_live_in_the_store(bucket, sample):
    for path in SAMPLE.glob("*/*"):
        bucket.put(f"sample/{path.relative_to(SAMPLE)}", path.read_bytes())
    results = [
        run("extract", bucket / "sample/", bucket / "flows.parquet"),
        run("fit", bucket / "flows.parquet", "-o", bucket / "m.safetensors"),
        run(
            "predict",
            bucket / "m.safetensors",
            bucket / "sample/ssh",
            bucket / "sample/ssh/ssh-1.pcap.gz",
            "-o",
            bucket / "p.csv",
        ),
        run("extract", bucket / "absent.pcap", bucket / "o.parquet", status=1),
        run(
            "extract",
            s3.uri("bucket/sample/", bucket.port, "madeupwrongkey"),
            bucket / "o.parquet",
            status=1,
        ),
        run("extract", (bucket / "sample") + "&nonsense=1", bucket / "o.parquet", status=2),
    ]
    assert trafficfsl.read_flows(bucket / "flows.parquet").equals(sample.drop("number"))
    assert pl.read_csv(bucket.get("p.csv"))["nearest"].to_list() == ["ssh"] * 32
    written = [bucket.get(name) for name in ("flows.parquet", "m.safetensors", "p.csv")]
    assert not any(
        b"madeup" in content for content in (*written, *(r.output.encode() for r in results))
    )


def test_a_listing_of_several_pages_into_parts_with_two_runs_at_once(bucket):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: bucket.put(f"many/{n}.pcap", many_flows(1, first=n)), range(1050)))
    arguments = "extract", bucket / "many/", bucket / "parts/", "--json"
    for process in [start(*arguments), start(*arguments)]:
        assert (process.communicate()[1], process.returncode) == (b"", 0)
    assert json.loads(run(*arguments).stdout)["files"]["unchanged"] == 1050
    flows = trafficfsl.read_flows(bucket / "parts/")
    assert len(flows) == flows["client_ip"].n_unique() == 1050


def test_an_output_that_the_store_will_not_move_is_copied(bucket, monkeypatch):
    monkeypatch.setattr(storage, "COPY_BYTES", 1 << 20)
    target = storage.locate(bucket / "copied")
    refusing = s3.Refusing(target.filesystem, move=OSError("larger than 5 GB"))
    with storage.whole_or_nothing(target._replace(filesystem=refusing)) as file:
        file.write(content := os.urandom(3 << 20))
    assert bucket.get("copied") == content
    assert not any("copied." in name for name in storage.locate(bucket / "").names())


def test_a_connection_lost_in_mid_read_loses_nothing(bucket):
    bucket.put("large.pcap", many_flows(30_000))
    with s3.Relay(bucket.port, breaks=2) as relay:
        assert len(trafficfsl.extract_flows(s3.uri("bucket/large.pcap", relay.port))) == 30_000
        relay.shutdown()
    assert relay.breaks == 0
