"""A sensor's run: from its last checkpoint, through its feed, to its events."""

import contextlib
import time
from collections.abc import Generator, Iterator, Sequence

from trafficfsl.extract.live import OpenFlows
from trafficfsl.extract.pacing import Checkpoint, Feed, Minute
from trafficfsl.extract.reading.sources import Capture, find_sources
from trafficfsl.extract.report import Report
from trafficfsl.models.model import Model
from trafficfsl.sensor import events
from trafficfsl.sensor.detectors import open_detectors, reload_models, renewed, shared_settings
from trafficfsl.sensor.events import Event
from trafficfsl.sensor.folder import FolderFeed
from trafficfsl.sensor.metering import Metering, PipeFeed
from trafficfsl.sensor.observer import Observer
from trafficfsl.sensor.storing import GIVEN_NAME, EventLog, GivenLog, Saved, StateFolder
from trafficfsl.storage import PathLike

CHECKPOINT_SHARE = 0.03  # of the time, at most
FIRST_CHECKPOINT_SECONDS = 5.0  # until the cost of one is known; a busy link's takes 0.2 s
SOONEST_CHECKPOINT_SECONDS = 0.5
LATEST_CHECKPOINT_SECONDS = 60.0
MODEL_CHECK_SECONDS = 1.0


class Sensor:
    """An iterable of events. With `output`, they are in that file before they are given."""

    def __init__(
        self,
        models: Sequence[Model | PathLike],
        source: PathLike,
        state: PathLike | None = None,
        output: PathLike | None = None,
        once: bool = False,
        local: str | Sequence[str] = (),
    ) -> None:
        self.report = Report()  # of the files that failed
        self._detectors = open_detectors(models)
        self._settings = shared_settings(self._detectors)
        self._observer = Observer(self._detectors, local)
        self._pipe = next((each for each in find_sources([source])[0] if each.is_pipe), None)
        self._source = source
        self._state = None if state is None else StateFolder(state)
        self._output = output
        self._once = once
        self._log: EventLog | None = None
        self._stats: list[Event] = []  # that wait for the next tick
        self._failures_told = 0
        self._models_checked = time.monotonic()

    def __iter__(self) -> Generator[Event, None, None]:
        with self._state.held() if self._state else contextlib.nullcontext():
            yield from self._run()

    def _run(self) -> Iterator[Event]:
        metering = Metering(self._settings, Capture("", (), (None,)))
        feed = self._resumed(metering)
        schedule = _Schedule()
        with contextlib.closing(metering.run(feed, keeps_state=bool(self._state))) as steps:
            for step in steps:
                if isinstance(step, OpenFlows):
                    self._renew_models()
                    found = self._events_at(step)
                    schedule.is_urgent |= bool(found)
                    ready, self._stats = self._stats + found, []
                    yield from self._given(sorted(ready, key=lambda event: event["@timestamp"]))
                elif isinstance(step, Minute):
                    failures = len(self.report.failures) - self._failures_told
                    self._failures_told += failures
                    self._stats.append(events.stats_event(step, failures))
                elif isinstance(step, Checkpoint):
                    schedule.note_saved(self._save(step, metering.layout))
                else:
                    self._observer.add(step)
                schedule.is_urgent |= not feed.is_waiting
                if self._state and schedule.take_turn():
                    metering.wants_checkpoint.set()
        if isinstance(feed, PipeFeed):
            metering.report_on(feed, self.report)
            self.report.tell(keep_going=False)

    def _resumed(self, metering: Metering) -> Feed:
        saved = self._state.load(metering.layout) if self._state else Saved()
        if saved.stages:
            metering.restore(saved.stages)
            self._observer.restore(saved.stages["observer"])
            self._stats = saved.stages["stats"]
        if self._output:
            self._log = EventLog(self._output, saved.log)
        elif self._state:
            self._log = GivenLog(self._state.path / GIVEN_NAME, saved.log)
        if self._state and self._log and not saved.log:  # so that the first events have a mark
            self._state.save(Saved(log=self._log.mark()), metering.layout)
        if self._pipe:
            return PipeFeed(self._pipe)
        return FolderFeed(self._source, self._once, saved.progress, self.report)

    def _events_at(self, open_flows: OpenFlows) -> list[Event]:
        settings = self._settings.to_json()
        activities = list(self._observer.activity_news(open_flows))
        hosts = self._observer.host_news(open_flows.tick)
        found = [events.host_event(row, detector) for detector, row in hosts]
        return found + [events.activity_event(row, each, settings) for each, row in activities]

    def _given(self, found: list[Event]) -> Iterator[Event]:
        if self._log is None or not found:
            yield from found
        elif self._output:
            found = self._log.unwritten(found)
            self._log.write(found)
            yield from found
        else:
            for event in self._log.unwritten(found):
                try:
                    yield event
                finally:  # a loop that breaks has had the event too
                    self._log.write([event])

    def _save(self, checkpoint: Checkpoint, layout: str) -> float:
        """Return the seconds that the checkpoint has cost."""
        assert self._state and self._log
        meter = checkpoint.stages.get("meter")
        started = time.monotonic() - (meter.seconds if meter else 0)
        stages = checkpoint.stages | {"observer": self._observer.memory, "stats": self._stats}
        mark = self._log.mark()
        self._state.save(Saved(checkpoint.progress, mark, stages), layout)
        if not self._output:
            self._log.path.unlink()
        return time.monotonic() - started

    def _renew_models(self) -> None:
        is_forced = reload_models.is_set()
        if is_forced or time.monotonic() - self._models_checked >= MODEL_CHECK_SECONDS:
            reload_models.clear()
            before = self._detectors
            self._detectors = [renewed(each, self._settings, is_forced) for each in before]
            if any(old.state is not new.state for old, new in zip(before, self._detectors)):
                self._observer.use(self._detectors)
            self._models_checked = time.monotonic()


class _Schedule:
    """Says when to ask for a checkpoint: as soon as is affordable while there is much to lose."""

    def __init__(self) -> None:
        self.is_urgent = False
        self._saved = time.monotonic()
        self._is_asked = False
        self._pause = FIRST_CHECKPOINT_SECONDS

    def take_turn(self) -> bool:
        pause = self._pause if self.is_urgent else max(self._pause, LATEST_CHECKPOINT_SECONDS)
        is_due = not self._is_asked and time.monotonic() - self._saved >= pause
        if is_due:
            self._is_asked = True
            self.is_urgent = False
        return is_due

    def note_saved(self, seconds: float) -> None:
        self._pause = max(seconds / CHECKPOINT_SHARE, SOONEST_CHECKPOINT_SECONDS)
        self._saved = time.monotonic()
        self._is_asked = False
