"""The table of open flows: a chained hash table, and lists of the flows by last activity."""

import numpy as np

from trafficfsl.extract.flows.state import BUCKET_BITS, CLOSED, LIVE, NONE, EndReason, Tracker
from trafficfsl.extract.layers.packet import KEY_WORDS
from trafficfsl.kernels import Array, Record, kernel
from trafficfsl.kernels.memory import clear_record

LOW_HALF, HALF = np.uint64(0xFFFFFFFF), np.uint64(32)
GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


@kernel
def bucket_of(key: Array, seed: Array) -> int:
    """Hash with NH (RFC 4418) under a secret seed, so that nobody can craft colliding keys."""
    total = np.uint64(0)
    for word in range(KEY_WORDS):
        value = np.uint64(key[word])
        low, high = value + seed[2 * word], (value >> HALF) + seed[2 * word + 1]
        total += (low & LOW_HALF) * (high & LOW_HALF)
    mixed = (total ^ total >> HALF) * (seed[2 * KEY_WORDS] | np.uint64(1))
    return int(np.int64(mixed >> np.uint64(64 - BUCKET_BITS)))


@kernel
def tag_of(words: Array, salt: int) -> int:
    """Hash without a seed, for caches in which a collision must be the same in every run."""
    total = np.uint64(salt) * GOLDEN_RATIO
    for word in words:
        total = (total ^ total >> HALF ^ np.uint64(word)) * GOLDEN_RATIO
    return int(np.int64((total ^ total >> HALF) * GOLDEN_RATIO >> np.uint64(2))) | 1


@kernel
def find(tracker: Tracker, key: Array, bucket: int) -> int:
    slot = np.int64(tracker.buckets[bucket].slot)
    while slot != NONE:
        flow, difference = tracker.flows[slot], 0
        for word in range(KEY_WORDS):
            difference |= flow.key[word] ^ key[word]
        if difference == 0:
            break
        slot = np.int64(flow.next_in_bucket)
    return int(slot)


@kernel
def insert(tracker: Tracker, key: Array, bucket: int) -> int:
    """Give `key` a blank flow, and return its slot."""
    counters, slot = tracker.counters[0], int(tracker.counters[0].free_slot)
    if slot == NONE:
        slot = counters.fresh_slot
        counters.fresh_slot += 1
    else:
        counters.free_slot = tracker.flows[slot].next_in_bucket
        clear_record(tracker.flows[slot])
        clear_record(tracker.summaries[slot])
    flow = tracker.flows[slot]
    for word in range(KEY_WORDS):
        flow.key[word] = key[word]
    flow.bucket, flow.next_in_bucket = bucket, tracker.buckets[bucket].slot
    tracker.buckets[bucket].slot = flow.older = flow.newer = slot
    counters.open += 1
    counters.serial += 1
    flow.serial = counters.serial
    return slot


@kernel
def is_closed(flow: Record) -> bool:
    return bool((flow.end_reason == EndReason.FIN) | (flow.end_reason == EndReason.RESET))


@kernel
def _unlist(flows: Array, flow: Record) -> None:
    flows[flow.older].newer, flows[flow.newer].older = flow.newer, flow.older


@kernel
def make_newest(flows: Array, slot: int) -> None:
    """Move a flow to the young end of its list. A list's head is newer than its newest flow."""
    flow = flows[slot]
    head = CLOSED if is_closed(flow) else LIVE
    if flow.newer != head:
        _unlist(flows, flow)
        flow.older, flow.newer = flows[head].older, head
        flows[flow.older].newer = slot
        flows[head].older = slot


@kernel
def remove(tracker: Tracker, slot: int) -> None:
    """Take a flow out of the table, and queue it to be written."""
    counters, flow = tracker.counters[0], tracker.flows[slot]
    if tracker.buckets[flow.bucket].slot == slot:
        tracker.buckets[flow.bucket].slot = flow.next_in_bucket
    else:
        before = tracker.flows[tracker.buckets[flow.bucket].slot]
        while before.next_in_bucket != slot:
            before = tracker.flows[before.next_in_bucket]
        before.next_in_bucket = flow.next_in_bucket
    _unlist(tracker.flows, flow)
    tracker.finished[counters.finished] = slot
    counters.finished += 1
    counters.open -= 1


@kernel
def free(tracker: Tracker, slot: int) -> None:
    """Make a written flow's slot and series blocks available again."""
    counters, flow = tracker.counters[0], tracker.flows[slot]
    if flow.series_length > 0:
        tracker.blocks[flow.last_block].next = counters.free_block
        counters.free_block = flow.first_block
    flow.next_in_bucket, flow.serial = counters.free_slot, 0
    counters.free_slot = slot
