"""All that turns a method's scores into verdicts, for flows and for groups of flows."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.data.checking import checked
from trafficfsl.models.data.flows import Tensors
from trafficfsl.models.data.scores import Best
from trafficfsl.models.verdicts.held_out import Role
from trafficfsl.models.verdicts.relatives import LEAST_LOOSENESS, LEAST_WIDTH, UNMEASURED
from trafficfsl.models.verdicts.tails import Logistic

# The shares of false alarms for which the share of known flows named is kept.
LEVELS = np.array([1, 0.5, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 1e-3, 1e-4, 1e-6])
LEAST_CHANCE = 1e-6
HALF_SUPPORT = 0.005  # a flow with this chance supports its class by a half
LEAST_SUPPORT = 1e-9
GROUP_GAIN = 1.8  # unknown flows of one source are alike, but seldom all point to one class


@dataclass(frozen=True)
class Calibration:
    sharpness: Array  # one factor, on the logits
    grid: Array  # amounts of evidence, rising; empty where nothing could be measured
    chances: Array  # the share of unknown flows that show more than each
    relatives_share: Array  # one number; this and the next three are explained in `relatives`
    relatives_centres: Array  # for each class
    relatives_widths: Array
    looseness: Array
    known_named: Array  # the share named right at each of LEVELS; empty without held-out flows
    flow_counts: Array  # of each role, as they were held out
    known_counts: Array  # the classes that there were then, and the captures that were held out

    @staticmethod
    def naming_nothing(sharpness: float, class_count: int) -> "Calibration":
        return Calibration(
            sharpness=np.array([sharpness]),
            grid=np.empty(0),
            chances=np.empty(0),
            relatives_share=np.zeros(1),
            relatives_centres=np.full(class_count, UNMEASURED),
            relatives_widths=np.ones(class_count),
            looseness=np.ones(class_count),
            known_named=np.empty(0),
            flow_counts=np.zeros(len(Role), np.int64),
            known_counts=np.array([class_count, 0], np.int64),
        )

    def chance(self, best: Best) -> Array:
        """Return the share of unknown flows that look as much like a class as each of these."""
        nearest, logits, evidence = best
        if len(self.grid) == 0:
            return np.ones(len(nearest))
        of_strangers = np.exp(np.interp(evidence, self.grid, np.log(self.chances), left=0))
        relatives = Logistic(self.relatives_centres[nearest], self.relatives_widths[nearest])
        of_relatives = self.relatives_share * relatives.above(logits)
        return np.asarray(np.maximum(self.looseness[nearest] * of_strangers, of_relatives))

    def group_chance(self, summed_support: Array, flow_count: Array) -> Array:
        """Return the share of unknown groups whose flows give a class this much `support`.

        It rests on the mean, so a long group gathers no more than `GROUP_GAIN`, and a group of one
        flow has that flow's chance.
        """
        counts = np.maximum(flow_count, 1)
        mean = (summed_support / counts).clip(LEAST_SUPPORT, 1)
        gain = GROUP_GAIN - (GROUP_GAIN - 1) / np.sqrt(counts)
        return np.asarray((HALF_SUPPORT * (1 / mean - 1) / gain).clip(LEAST_CHANCE, 1))

    def for_classes(self, class_count: int) -> "Calibration":
        """Return this calibration for a large model to which a few flows were added."""
        added = (0, class_count - len(self.relatives_centres))
        return dataclasses.replace(
            self,
            relatives_centres=np.pad(self.relatives_centres, added, constant_values=UNMEASURED),
            relatives_widths=np.pad(self.relatives_widths, added, constant_values=1),
            looseness=np.pad(self.looseness, added, constant_values=1),
        )

    def to_arrays(self) -> Tensors:
        return dict(vars(self))

    @staticmethod
    def from_arrays(arrays: Tensors, class_count: int) -> "Calibration":
        """Raise `ValueError` if arrays from a file are no calibration of such a model."""
        largest = np.finfo(np.float64).max

        def floats(name: str, *lengths: int, least: float = 0, most: float = largest) -> Array:
            return checked(arrays, name, np.float64, lengths, least, most)

        grid = floats("grid", least=-largest)
        chances = floats("chances", len(grid), least=LEAST_CHANCE, most=1)
        if (np.diff(grid) < 0).any() or (np.diff(chances) > 0).any():
            raise ValueError("chances must fall as the grid rises")
        return Calibration(
            sharpness=checked(arrays, "sharpness", np.float64, (1,)),
            grid=grid,
            chances=chances,
            relatives_share=floats("relatives_share", 1, most=1),
            relatives_centres=floats("relatives_centres", class_count, least=-largest),
            relatives_widths=floats("relatives_widths", class_count, least=LEAST_WIDTH),
            looseness=floats("looseness", class_count, least=LEAST_LOOSENESS, most=1),
            known_named=floats("known_named", 0, len(LEVELS), most=1),
            flow_counts=checked(arrays, "flow_counts", np.int64, (len(Role),)),
            known_counts=checked(arrays, "known_counts", np.int64, (2,)),
        )


def support(chance: Array) -> Array:
    """Return what flows add to their nearest class in a group: from 0 to 1, and mostly near 0."""
    return HALF_SUPPORT / (HALF_SUPPORT + chance)
