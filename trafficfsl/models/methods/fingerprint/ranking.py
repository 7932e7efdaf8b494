"""Keeps the best few of many items, inside a kernel."""

from trafficfsl.kernels import Floats, Int32s, kernel


@kernel
def insert_ranked(items: Int32s, merits: Floats, item: int, merit: float) -> None:
    """Put the item among the best, which are in falling order, if it beats the last of them."""
    place = len(merits) - 1
    if merit <= merits[place]:
        return
    while place > 0 and merit > merits[place - 1]:
        items[place] = items[place - 1]
        merits[place] = merits[place - 1]
        place -= 1
    items[place] = item
    merits[place] = merit
