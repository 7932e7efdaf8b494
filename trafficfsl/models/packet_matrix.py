"""The second paper's input: the first packets of each flow, as a matrix."""

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.flows import Flows
from trafficfsl.models.options import Options

SIZE, DIRECTION, GAP = range(3)  # the fourth channel is the TCP window


def wanted_channels(options: Options) -> set[str]:
    return {"times", "tcp_windows"} if options.tcp_windows else {"times"}


def matrix_shape(reads: frozenset[str]) -> tuple[int, int]:
    """Ten packets of four channels as for MIRAGE19, or twenty of two as for AppClassNet."""
    return (10, 4) if reads else (20, 2)


def packet_matrix(flows: Flows, packets: int, channels: int) -> Array:
    """Return (flows, packets, channels). A channel that is absent is 0."""
    signed = flows.padded(flows.sizes, packets)
    others = [
        flows.padded(values, packets) for values in (flows.gaps, flows.windows)[: channels - 2]
    ]
    return np.stack([np.abs(signed), np.sign(signed), *others], axis=2)
