"""The table of open flows: a chained hash table, and lists of the flows by last activity."""

import numpy as np

from trafficfsl.extract.flows.state import (
    BUCKET_BITS,
    CLOSED,
    ESTABLISHED,
    NONE,
    TENTATIVE,
    UNSEEN,
    Tracker,
)
from trafficfsl.extract.layers.packet import KEY_WORDS
from trafficfsl.extract.names.texts import NAME_COUNT, release_name
from trafficfsl.extract.wire import GOLDEN_RATIO, HALF
from trafficfsl.kernels import Array, Record, kernel, unsigned, widen
from trafficfsl.kernels.memory import clear_record

LOW_HALF = np.uint64(0xFFFFFFFF)
TENTATIVE_SHARE = 16  # while they are at least one in so many, tentative flows give way first


@kernel
def bucket_of(key: Array, network: int, seed: Array) -> int:
    """Hash with NH (RFC 4418) under a secret seed, so that nobody can craft colliding keys."""
    total = unsigned(network)
    for word in range(KEY_WORDS):
        value = unsigned(key[word])
        low = value + seed[2 * word]
        high = (value >> HALF) + seed[2 * word + 1]
        total += (low & LOW_HALF) * (high & LOW_HALF)
    mixed = (total ^ total >> HALF) * (seed[2 * KEY_WORDS] | unsigned(1))
    return widen(mixed >> unsigned(64 - BUCKET_BITS))


@kernel
def tag_of(words: Array, salt: int) -> int:
    """Hash to 62 bits without a seed, for caches whose collisions must be the same in every run."""
    total = unsigned(salt) * GOLDEN_RATIO
    for word in words:
        total = (total ^ total >> HALF ^ unsigned(word)) * GOLDEN_RATIO
    return widen((total ^ total >> HALF) * GOLDEN_RATIO >> unsigned(2)) | 1


@kernel
def has_key(flow: Record, key: Array) -> bool:
    difference = 0
    for word in range(KEY_WORDS):
        difference |= flow.key[word] ^ key[word]
    return difference == 0


@kernel
def insert(tracker: Tracker, key: Array, bucket: int) -> int:
    """Give `key` a blank flow, and return its slot."""
    counters = tracker.counters[0]
    slot = widen(counters.free_slot)
    if slot == NONE:
        slot = counters.fresh_slot
        counters.fresh_slot += 1
    else:
        counters.free_slot = tracker.flows[slot].next_in_bucket
        clear_record(tracker.flows[slot])
        clear_record(tracker.summaries[slot])
        clear_record(tracker.identities[slot])
    flow = tracker.flows[slot]
    for word in range(KEY_WORDS):
        flow.key[word] = key[word]
    flow.network[0] = UNSEEN
    flow.network[1] = UNSEEN
    flow.bucket = bucket
    flow.next_in_bucket = tracker.buckets[bucket].slot
    tracker.buckets[bucket].slot = slot
    flow.older = slot
    flow.newer = slot
    counters.open += 1
    counters.serial += 1
    flow.serial = counters.serial
    return slot


@kernel
def _unlist(flows: Array, flow: Record) -> None:
    flows[flow.older].newer = flow.newer
    flows[flow.newer].older = flow.older


@kernel
def make_newest(tracker: Tracker, slot: int, head: int) -> None:
    """Move a flow to the young end of a list. A list's head is newer than its newest flow."""
    flows = tracker.flows
    flow = flows[slot]
    if flow.newer == head:
        return
    if flow.listed_in != head:
        tracker.counters[0].listed[flow.listed_in] -= 1
        tracker.counters[0].listed[head] += 1
        flow.listed_in = head
    _unlist(flows, flow)
    flow.older = flows[head].older
    flow.newer = head
    flows[flow.older].newer = slot
    flows[head].older = slot


@kernel
def safest_to_end(tracker: Tracker) -> int:
    """Return the oldest closed flow, else the oldest of a flood's, else the longest idle."""
    counters = tracker.counters[0]
    head = ESTABLISHED
    if counters.listed[CLOSED] > 0:
        head = CLOSED
    elif counters.listed[TENTATIVE] * TENTATIVE_SHARE >= counters.open:
        head = TENTATIVE
    return widen(tracker.flows[head].newer)


@kernel
def remove(tracker: Tracker, slot: int) -> None:
    """Take a flow out of the table, and queue it to be written."""
    counters = tracker.counters[0]
    flow = tracker.flows[slot]
    if tracker.buckets[flow.bucket].slot == slot:
        tracker.buckets[flow.bucket].slot = flow.next_in_bucket
    else:
        before = tracker.flows[tracker.buckets[flow.bucket].slot]
        while before.next_in_bucket != slot:
            before = tracker.flows[before.next_in_bucket]
        before.next_in_bucket = flow.next_in_bucket
    _unlist(tracker.flows, flow)
    counters.listed[flow.listed_in] -= 1
    tracker.finished[counters.finished] = slot
    counters.finished += 1
    counters.open -= 1


@kernel
def free(tracker: Tracker, slot: int) -> None:
    """Make a written flow's slot, series blocks and text blocks available again."""
    counters = tracker.counters[0]
    flow = tracker.flows[slot]
    if flow.series_length > 0:
        tracker.blocks[flow.last_block].next = counters.free_block
        counters.free_block = flow.first_block
    for kind in range(NAME_COUNT):
        release_name(tracker.shared[0].texts, tracker.identities[slot].search.names, kind)
    flow.serial = 0
    flow.next_in_bucket = counters.free_slot
    counters.free_slot = slot
