"""The aspects of a flow that the method can compare. Each is a set of tokens."""

from enum import IntEnum


class Aspect(IntEnum):
    EXCHANGES = 0  # the first messages and bursts, in their order
    SENT = 1  # the exact sizes of all the client's messages
    RECEIVED = 2  # those of the server's
    NEAR_SIZES = 3  # both, rounded
    TIMING = 4  # the pause before each packet, by its rough size
    STATISTICS = 5  # the four views
    NAMES = 6


# Those whose shares the enrolled flows choose. Names have a fixed one, since most flows lack some.
CHOSEN = tuple(aspect for aspect in Aspect if aspect != Aspect.NAMES)
BAGS = (Aspect.SENT, Aspect.RECEIVED, Aspect.NEAR_SIZES, Aspect.TIMING)

DESCRIPTIONS = {
    Aspect.EXCHANGES: "opening exchanges",
    Aspect.SENT: "sizes sent",
    Aspect.RECEIVED: "sizes received",
    Aspect.NEAR_SIZES: "rounded sizes",
    Aspect.TIMING: "timing",
    Aspect.STATISTICS: "statistics",
    Aspect.NAMES: "names",
}
