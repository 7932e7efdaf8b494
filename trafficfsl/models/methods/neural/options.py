"""The options of the papers' methods. Each encoder and stage names those that it reads."""

import math
from dataclasses import dataclass

from trafficfsl.errors import UsageError
from trafficfsl.models.options import Options, check_choice, check_count, chosen_from
from trafficfsl.table.schema import VIEWS

PAPER_AUGMENTATIONS = ("flip", "shuffle", "occlude", "noise")
AUGMENTATIONS = (*PAPER_AUGMENTATIONS, "loss", "rtt")


@dataclass(frozen=True)
class NeuralOptions(Options):
    learning_rate: float | None = None  # None: the paper's, raised for a short schedule
    batch_size: int | None = None  # None: the encoder's
    views: tuple[str, ...] = VIEWS
    view_encoder: str = "plain"
    network: str = "cnn2"
    tcp_windows: bool = False
    augment: tuple[str, ...] = PAPER_AUGMENTATIONS
    supcon_mean: str | None = None  # None: as the method's paper has it
    supcon_views: str = "each"
    train_ways: int | None = None
    train_shots: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "views", chosen_from("views", self.views, VIEWS))
        object.__setattr__(self, "augment", chosen_from("augment", self.augment, AUGMENTATIONS))
        if not self.views:
            raise UsageError("views must name at least one view.")
        rate = self.learning_rate
        if rate is not None and not 0 < rate < math.inf:
            raise UsageError(f"learning_rate must be a number above 0, not {rate!r}.")
        check_count("batch_size", self.batch_size, least=2)
        check_choice("view_encoder", self.view_encoder, ("plain", "waves"))
        check_choice("network", self.network, ("cnn2", "cnn4"))
        check_choice("supcon_mean", self.supcon_mean, ("inside", "outside"))
        check_choice("supcon_views", self.supcon_views, ("pooled", "each"))
        check_count("train_ways", self.train_ways, least=2)
        check_count("train_shots", self.train_shots)


@dataclass(frozen=True)
class MetaFlowOptions(NeuralOptions):
    """Our improvement on CL-MetaFlow. Its rivals keep the encoder that the paper describes."""

    view_encoder: str = "waves"


@dataclass(frozen=True)
class PrintedOptions(NeuralOptions):
    """CL-MetaFlow as its paper prints it."""

    supcon_views: str = "pooled"
