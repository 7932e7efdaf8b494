"""Judges flows as they stand with each model, and finds the news at each tick."""

import collections
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from trafficfsl.extract.live import HEARTBEATS, OpenFlows
from trafficfsl.extract.pacing import Tick
from trafficfsl.features.series import list_lengths
from trafficfsl.models.data.reader import has_payload
from trafficfsl.models.groups.notes import BUSY_SECONDS_A_PACKET, EVIDENCE_COLUMNS, facts_of
from trafficfsl.models.predicting import needs_whole_flows
from trafficfsl.models.predicting.batches import notes_on
from trafficfsl.models.scoring import JudgedFrame, Panel, judge_matching
from trafficfsl.network import Network, endpoints_of
from trafficfsl.sensor.activities import LiveActivities, Row, is_among
from trafficfsl.sensor.detectors import Detector
from trafficfsl.sensor.inventory import (
    AMOUNTS,
    PAIR,
    WINDOW_HOURS,
    HourlyTotals,
    Inventory,
    Register,
    SiteTotals,
)
from trafficfsl.table.expressions import MICROSECONDS, start_of
from trafficfsl.table.parquet import BATCH_ROWS
from trafficfsl.table.totals import Totals
from trafficfsl.threads import in_threads

MOST_WAITING_FLOWS = 131_072  # each model has a cost for each batch, so many wait for more flows
NETWORK_MEMORY = 2 * WINDOW_HOURS * 3600 * MICROSECONDS
REVIEW_SHARE = 0.05  # of the time, at most, goes into live verdicts on hosts
SOONEST_REVIEW_SECONDS = 1.0
_NO_FLOWS = pl.DataFrame(schema={"serial": pl.Int64, "client": pl.UInt64, "start": pl.Int64})


@dataclass
class ModelMemory:
    """What one model has found so far."""

    version: str | None
    classes: list[str]
    activities: LiveActivities = field(default_factory=LiveActivities)
    inventory: Inventory = field(default_factory=Inventory)


@dataclass
class Memory:
    """All that a checkpoint keeps of an observer."""

    network: Network
    owners: pl.DataFrame  # as they were last worked out, which takes long
    noted: pl.DataFrame  # the flows that a model has a note on, as they last stood
    by_model: dict[str, ModelMemory] = field(default_factory=dict)
    register: Register = field(default_factory=Register)
    traffic: HourlyTotals = field(default_factory=HourlyTotals)
    growing: list[pl.DataFrame] = field(default_factory=list)  # flows that may yet come to match
    waiting: list[pl.DataFrame] = field(default_factory=list)  # flows that are yet to be judged
    has_strangers: bool = False  # clients that no review has seen


class Observer:
    def __init__(self, detectors: Sequence[Detector], local: str | Sequence[str] = ()) -> None:
        network = Network(local)
        self.memory = Memory(network, network.owners(), _NO_FLOWS.drop("start"))
        self._next_review = 0.0
        self.use(detectors)

    def restore(self, memory: Memory) -> None:
        self.memory = memory
        for found in memory.by_model.values():
            found.version = found.version or "unknown"  # a model without a file may be another
        self.use(self._detectors)

    def use(self, detectors: Sequence[Detector]) -> None:
        """Go on with these. The open runs of one that has changed are judged again."""
        self._detectors = detectors
        self._closed_at = 0  # so that what they withdraw is told at once, even on a quiet link
        # Their indexes are built while the first packets are read.
        self._panels = ThreadPoolExecutor(1).submit(_panels_of, detectors)
        earlier = self.memory.by_model
        self.memory.by_model = {}
        for detector in detectors:
            state = detector.state
            found = earlier.get(detector.name) or ModelMemory(detector.version, state.classes)
            self.memory.by_model[detector.name] = found
            if found.version != detector.version:
                found.inventory.follow(found.classes, state.classes)
                found.version = detector.version
                found.classes = state.classes
                flows = self.memory.noted.filter(is_among(found.activities.serials))
                if len(flows):
                    facts = _facts_of(flows, endpoints_of(flows))
                    notes = notes_on(judge_matching(state, flows), facts)
                    found.activities.revise(state, flows["serial"], notes)

    def add(self, flows: pl.DataFrame) -> None:
        """Take a frame from `Metering`."""
        waiting = self.memory.waiting
        waiting.append(flows)
        if sum(map(len, waiting)) >= min(BATCH_ROWS * len(self._detectors), MOST_WAITING_FLOWS):
            self._judge_waiting()

    def activity_news(self, open_flows: OpenFlows) -> Iterator[tuple[Detector, Row]]:
        self._judge_waiting()
        memory = self.memory
        tick = open_flows.tick
        now = tick.settled_time // 1000
        active = [each for each in self._detectors if memory.by_model[each.name].activities]
        is_known = pl.col("client").is_in(memory.owners["endpoint"].implode())
        if not tick.is_live or not memory.noted.select(is_known.all()).item():
            memory.owners = memory.network.owners()
        growing = None
        if not tick.is_live or abs(now - self._closed_at) >= MICROSECONDS:
            self._closed_at = now
            growing = self._earliest_growing(pl.Series(open_flows.growing))

        until = None if tick.is_last else now
        serials = pl.Series(open_flows.serials)

        def news(detector: Detector) -> list[Row]:
            activities = memory.by_model[detector.name].activities
            known = (detector.state, memory.owners, memory.noted)
            rows = list(activities.starts(*known))
            if growing is not None:
                rows += activities.ends(*known, until, serials, growing)
            return rows

        found = _paired(active, news)
        if growing is not None:
            noted = [each.activities.serials for each in memory.by_model.values()]
            noted += [each.inventory.open_notes["serial"] for each in memory.by_model.values()]
            memory.noted = memory.noted.filter(is_among(pl.concat(noted)))
        return found

    def host_news(self, tick: Tick) -> Iterator[tuple[Detector | None, Row]]:
        """Call `activity_news` first."""
        memory = self.memory
        started = time.monotonic()
        is_stale = memory.has_strangers or memory.register.is_waiting
        is_stale |= any(found.inventory.is_stale for found in memory.by_model.values())
        if tick.is_live and not (is_stale and started >= self._next_review):
            return
        yield from self._review(tick)
        pause = (time.monotonic() - started) / REVIEW_SHARE
        self._next_review = started + max(pause, SOONEST_REVIEW_SECONDS)
        if tick.ends_hour:
            memory.network.forget_before(tick.time // 1000 - NETWORK_MEMORY)
            memory.traffic.turn()
            for found in memory.by_model.values():
                found.inventory.turn(memory.register.keys)

    def _review(self, tick: Tick) -> Iterator[tuple[Detector | None, Row]]:
        memory = self.memory
        memory.has_strangers = False
        memory.owners = memory.network.owners()
        hosts = memory.network.hosts()
        now = (tick.time + tick.silence) // 1000
        newcomers = memory.register.newcomers(hosts, memory.owners, now, tick.is_live)
        hosts = hosts.filter(pl.col("machine").is_in(memory.register.keys.implode()))
        news = list(self._verdict_news(hosts, tick, has_newcomers=len(newcomers) > 0))
        named = {row["machine"]: (detector, row) for detector, row in reversed(news)}
        for row in hosts.filter(pl.col("machine").is_in(newcomers.implode())).to_dicts():
            detector, row = named.get(row["machine"], (None, row))
            yield detector, row | {"event": "new"}
        yield from news

    def _verdict_news(
        self, hosts: pl.DataFrame, tick: Tick, has_newcomers: bool
    ) -> Iterator[tuple[Detector, Row]]:
        memory = self.memory
        site = SiteTotals(memory.owners, hosts, memory.traffic)
        ends_hour = tick.ends_hour or tick.is_last

        def news(detector: Detector) -> list[Row]:
            inventory = memory.by_model[detector.name].inventory
            if not (inventory.is_stale or (inventory and (ends_hour or has_newcomers))):
                return []
            rows = inventory.news(inventory.verdicts(detector.state, site), ends_hour)
            return [row | {"time": tick.time // 1000} for row in rows]

        return _paired(self._detectors, news)

    def _judge_waiting(self) -> None:
        memory = self.memory
        if not memory.waiting:
            return
        flows = pl.concat(memory.waiting)
        memory.waiting = []
        endpoints = endpoints_of(flows)
        # A flow counts once, but a long one must keep its endpoints from being forgotten.
        is_long = flows["duration"] >= HEARTBEATS[1] / 1e9
        is_known = endpoints["client"].is_in(memory.owners["endpoint"].implode())
        memory.network.add(endpoints.filter(flows["is_first"] | is_long | ~is_known))
        memory.has_strangers |= not is_known.all()
        facts = _facts_of(flows, endpoints)
        # A flow's variety is known only at its end.
        amounts = facts.select(
            *PAIR,
            flows=flows["is_first"].cast(pl.Int64),
            variety=pl.col("variety") * pl.col("is_last"),
        )
        counted = amounts.filter(has_payload(flows), flows["is_first"] | flows["is_last"])
        memory.traffic.add(counted, Totals(PAIR, pl.sum(*AMOUNTS)))
        memory.growing.append(facts.filter(~flows["is_over"]).select("serial", "client", "start"))

        is_noted = flows["serial"].is_in(memory.noted["serial"].implode())
        finished = flows.filter("is_last")["serial"]
        for panel, detectors in self._panels.result():
            are_whole = needs_whole_flows(detectors[0].state)
            is_due = flows["is_over"] if are_whole else flows["has_grown"] | is_noted
            if is_due.any():
                self._judge(panel, detectors, flows.filter(is_due), facts.filter(is_due))
        for found in memory.by_model.values():
            found.activities.forget(finished)

    def _judge(
        self, panel: Panel, detectors: list[Detector], flows: pl.DataFrame, facts: pl.DataFrame
    ) -> None:
        memory = self.memory
        revised = facts.filter(is_among(memory.noted["serial"]))["serial"]

        is_noted = np.zeros(len(flows), bool)

        def note(number: int, judged: JudgedFrame) -> None:
            if not (judged.present.any() or len(revised)):
                return
            found = memory.by_model[detectors[number].name]
            notes = notes_on(judged, facts)
            found.activities.revise(judged.state, revised, notes)
            found.inventory.revise(revised, notes)
            is_noted[np.flatnonzero(judged.present)[list_lengths(notes["landmarks"]) > 0]] = True

        panel.map(note, flows)
        noted = pl.concat([revised, flows["serial"].filter(is_noted)])
        newer = flows.with_columns(facts["client"]).filter(is_among(noted))
        older = memory.noted.filter(~is_among(revised))
        memory.noted = pl.concat([older, newer], how="diagonal")

    def _earliest_growing(self, serials: pl.Series) -> pl.DataFrame:
        memory = self.memory
        flows = pl.concat([_NO_FLOWS, *memory.growing]).filter(is_among(serials))
        memory.growing = [flows.unique("serial")]
        owned = flows.join(memory.owners, left_on="client", right_on="endpoint")
        return owned.group_by("machine").agg(pl.min("start"))


def _panels_of(detectors: Sequence[Detector]) -> list[tuple[Panel, list[Detector]]]:
    alike = collections.defaultdict(list)
    for each in detectors:
        alike[needs_whole_flows(each.state), Panel.key_of(each.state)].append(each)
    return [(Panel([each.state for each in own], True), own) for own in alike.values()]


def _facts_of(flows: pl.DataFrame, endpoints: pl.DataFrame) -> pl.DataFrame:
    """An open flow's `reach` is the `end` that one late packet could give it."""
    packets = pl.col("packets_up") + pl.col("packets_down") + 1
    reach = start_of(flows) + packets * BUSY_SECONDS_A_PACKET * MICROSECONDS
    own = flows.select("serial", "is_last", reach=pl.when(~pl.col("is_over")).then(reach))
    return facts_of(flows, endpoints).drop(EVIDENCE_COLUMNS).hstack(own)


def _paired(
    detectors: Sequence[Detector], news: Callable[[Detector], list[Row]]
) -> Iterator[tuple[Detector, Row]]:
    found = zip(detectors, in_threads(news, detectors))
    return ((detector, row) for detector, rows in found for row in rows)
