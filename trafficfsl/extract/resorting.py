"""The way back from a capture that turns out to be files put end to end.

That shows only when the step back in time is reached, by when flows have been given. So the task
ends with `Unsorted`, what was made of its flows is dropped, and it runs again with sorting.
"""

import dataclasses
import itertools
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, TypeVar

import numpy as np

from trafficfsl.extract.layers.decode import Decoder
from trafficfsl.extract.ordering.steps_back import RightOrder, right_order
from trafficfsl.extract.ordering.window import Window
from trafficfsl.extract.supply import Supply
from trafficfsl.features.summary import NANOSECONDS
from trafficfsl.kernels import Array
from trafficfsl.storage import putting_aside
from trafficfsl.table.settings import Settings

BATCHES_IN_MEMORY = 4

Item = TypeVar("Item")


class Unsorted(Exception):
    """The flows that were given of these captures, by name, are wrong."""


def with_sorting(attempt: Callable[[frozenset[str]], Item]) -> Item:
    """Return `attempt(captures to sort)`. One that raises must leave nothing behind."""
    to_sort: frozenset[str] = frozenset()
    while True:
        try:
            return attempt(to_sort)
        except Unsorted as unsorted:
            to_sort = to_sort.union(unsorted.args)


def held_back(items: Iterable[Item]) -> Iterator[Item]:
    """Take all the items now, and give them later, from a temporary file if they are many."""
    rest = iter(items)
    first = list(itertools.islice(rest, BATCHES_IN_MEMORY))
    if len(first) < BATCHES_IN_MEMORY:
        return iter(first)
    file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        for item in rest:
            with putting_aside("the flows of a large capture"):
                pickle.dump(item, file, pickle.HIGHEST_PROTOCOL)
                file.flush()
    except BaseException:
        file.close()
        raise
    return itertools.chain(first, _taken_back(file))


def _taken_back(file: IO[bytes]) -> Iterator[Any]:
    with file:
        end = file.tell()
        file.seek(0)
        while file.tell() < end:
            yield pickle.load(file)


def check_order(supply: Supply, tallies: Array, settings: Settings) -> list[str]:
    """Once all is read, raise `Unsorted`, or return the warnings of unclear steps back."""
    warnings = []
    unsorted = []
    planned = supply.new_tallies()["capture"]
    stepping = np.flatnonzero(tallies["step_back"]).tolist()
    for capture, numbers in itertools.groupby(stepping, planned.item):
        order = _order_of(capture, supply, tallies, settings)
        if order.allows_sorting:
            unsorted.append(supply.captures[capture].name)
        elif order == RightOrder.UNCLEAR:
            warnings += [
                f"{supply.sources[number]} steps back in time by "
                f"{tallies['step_back'][number] / NANOSECONDS:,.6g} s, so its packets are out of "
                "order. They were taken as stored, which is right if a clock was set back. If "
                "captures were put end to end, sort the file with Wireshark's reordercap, or "
                "give the original files with --join."
                for number in numbers
            ]
    if unsorted:
        raise Unsorted(*unsorted)
    return warnings


def _order_of(capture: int, supply: Supply, tallies: Array, settings: Settings) -> RightOrder:
    if supply.captures[capture].is_pipe or supply.captures[capture].name in supply.to_sort:
        return RightOrder.UNCLEAR
    scratch = supply.new_tallies()
    chunks = Window(scratch).sort(supply.chunks_again(capture, tallies))
    decoder = Decoder(dataclasses.replace(settings, duplicates="keep"), scratch)
    return right_order(each.packets for each in decoder.decode_all(chunks))
