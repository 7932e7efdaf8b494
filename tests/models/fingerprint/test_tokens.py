import numpy as np
import polars as pl
import pytest

from trafficfsl.models.data.names import HashedName, hashed_names
from trafficfsl.models.methods.fingerprint import grids, tokens
from trafficfsl.models.methods.fingerprint.tokens import Kind
from trafficfsl.models.methods.fingerprint.vectors import gram_of
from trafficfsl.models.tokens import hashing


def of_kind(items, *kinds):
    return items[np.isin(items["cell"] // tokens.CELLS_A_KIND % len(Kind), kinds)]


def test_keys_are_those_that_released_models_count_by(flows_of):
    flow = flows_of([[517, -1448, -1448, -20_000, 93, -31]], [[0, 0.03, 0, 0, 0.002, 1.5]])
    items = of_kind(tokens.tokenise(flow).items, *{*Kind} - {Kind.MESSAGE_GAP, Kind.MESSAGE_ROUGH})
    assert len(items) == 79
    assert items["key"].sum(dtype=np.int64) == 159502018295


@pytest.mark.parametrize("length", [1, 2, 12, 20, 128, 1024])
def test_no_series_has_more_tokens_than_there_is_room_for(flows_of, length):
    random = np.random.default_rng(length)
    sizes = random.integers(1, 2**31 - 1, length) >> random.integers(0, 20, length) | 1
    sizes[1::2] *= -1
    flow = flows_of([sizes], [np.exp(random.normal(0, 6, length))])
    room = tokens.TOKENS_A_PACKET * length + tokens.TOKENS_A_FLOW
    assert tokens.tokenise(flow).offsets[1] <= room < hashing.SEEN_SLOTS / 2


def test_another_segment_size_barely_changes_a_flow(learner, flows_of):
    def cut(segment):
        return [
            np.sign(message) * min(segment, abs(message) - at)
            for message in (300, -5000, 80, 90, -2500)
            for at in range(0, abs(message), segment)
        ]

    vectors = learner.embed(flows_of([cut(segment) for segment in (1448, 536, 1200, 65535)]))
    assert (vectors @ vectors[0]).min() > 0.85


def test_the_messages_of_the_whole_series_are_counted(flows_of):
    items = tokens.tokenise(flows_of([[100, -1448, -52] * 300 + [77]])).items
    messages = of_kind(items, Kind.MESSAGE)
    assert dict(zip(messages["size"], messages["repeats"] + 1)) == {100: 300, -1500: 300, 77: 1}
    assert len(of_kind(items, Kind.MESSAGE_GAP, Kind.BURST_GAP_AT)) == 0


def test_flows_share_fewer_boxes_the_further_apart_they_are():
    features = np.random.default_rng(0).normal(size=(200, 128)).astype(np.float32)
    drawn = grids.draw_grids(features, np.ones(128), grids.MOST_GRIDS, finest=1, seed=0)
    moved = features[0] + np.float32([0, 0.2, 1, 1e30])[:, None]
    boxes = grids.boxes_of(moved, drawn)
    gram = gram_of(boxes.rows, boxes.keys, boxes.values, 4)
    # On each of three axes, a box two deviations wide holds both with a chance of 1 - shift / 2.
    np.testing.assert_allclose(gram[0], [1, 0.9**3, 0.5**3, 0], atol=0.07)


def test_a_name_has_one_hash_however_it_is_spelled_and_wherever_it_was_seen():
    frame = pl.DataFrame(
        {
            "server_name": ["WWW.Example.co.uk", None, "api.example.co.uk", "other.co.uk", ""],
            "dns_name": ["www.example.co.uk.", "www.example.co.uk", None, None, None],
        }
    )
    hashes = hashed_names(frame)
    assert hashes[0, HashedName.SERVER] == hashes[1, HashedName.DNS] != 0
    assert hashes[0, HashedName.DNS] == 0
    domains = hashes[:, HashedName.DOMAIN]
    assert domains[0] == domains[1] == domains[2] != domains[3]
    assert not hashes[4].any()
