"""Augmentations of whole batches of scaled inputs.

Those of a series take (flows, packets, channels), the scaled value `blank` of no packet, and each
channel's scale `factor`.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from trafficfsl.models.data.packet_matrix import DIRECTION, GAP

LOSS_RATE = 0.1
RTT_FACTOR = 3.0  # at most, either way
DROPPED_FEATURES = 0.15
FEATURE_NOISE = 0.1


def _reordered(series: Tensor, keys: Tensor) -> Tensor:
    return series.gather(1, keys.argsort(dim=1, stable=True)[..., None].expand_as(series))


def flip(series: Tensor, blank: Tensor, factor: Tensor) -> Tensor:
    return series.flip(1)


def shuffle(series: Tensor, blank: Tensor, factor: Tensor) -> Tensor:
    return _reordered(series, torch.rand_like(series[..., 0]))


def occlude(series: Tensor, blank: Tensor, factor: Tensor) -> Tensor:
    half = series.shape[1] // 2
    return torch.cat([series[:, :half], blank.expand_as(series[:, half:])], dim=1)


def noise(series: Tensor, blank: Tensor, factor: Tensor) -> Tensor:
    return series + torch.randn_like(series) * (factor > 0)


def loss(series: Tensor, blank: Tensor, factor: Tensor) -> Tensor:
    """Drop packets, and let the later ones move up."""
    lost = torch.rand_like(series[..., 0]) < LOSS_RATE
    return _reordered(torch.where(lost[..., None], blank, series), lost.int())


def rtt(series: Tensor, blank: Tensor, factor: Tensor) -> Tensor:
    """Stretch the gaps at changes of direction, which are on a log scale, alike in each flow."""
    if series.shape[2] <= GAP:
        return series
    turns = series[..., DIRECTION].diff(dim=1, prepend=series[:, :1, DIRECTION]) != 0
    log_stretch = (2 * torch.rand_like(series[:, :1, 0]) - 1) * math.log(RTT_FACTOR)
    shift = log_stretch * factor[GAP]
    gaps = series[..., GAP]
    is_round_trip = turns & (gaps > blank[GAP])
    changed = series.clone()
    changed[..., GAP] = (gaps + shift * is_round_trip).maximum(blank[GAP])
    return changed


AUGMENTATIONS = {change.__name__: change for change in (flip, shuffle, occlude, noise, loss, rtt)}


def augment_series(series: Tensor, names: Sequence[str], blank: Tensor, factor: Tensor) -> Tensor:
    """Give each flow one of the augmentations, or none, at random."""
    changed = [AUGMENTATIONS[name](series, blank, factor) for name in names]
    versions = torch.stack([series, *changed])
    chosen = torch.randint(len(versions), (len(series),), device=series.device)
    return versions[chosen, torch.arange(len(series), device=series.device)]


def corrupt_features(views: Tensor) -> Tensor:
    kept = torch.rand_like(views) > DROPPED_FEATURES
    return views * kept + FEATURE_NOISE * torch.randn_like(views)
