"""The second paper's input: the first packets of each flow, as a matrix."""

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.data.flows import Flows
from trafficfsl.models.data.requirements import InputRequirements
from trafficfsl.table.settings import Settings

SIZE, DIRECTION, GAP = range(3)  # the fourth channel is the TCP window


def matrix_requirements(tcp_windows: bool, settings: Settings) -> InputRequirements:
    wanted = frozenset({"times", "tcp_windows"} if tcp_windows else {"times"})
    packets, _ = matrix_shape(wanted - {*settings.unknown})
    return InputRequirements(wanted, first_packets=packets)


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
