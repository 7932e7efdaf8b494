"""The options of the papers' methods. Each encoder and stage names those that it reads."""

from dataclasses import dataclass

from trafficfsl.errors import UsageError
from trafficfsl.models.options import Options, check_choice, check_count, chosen_from
from trafficfsl.table.schema import VIEWS

PAPER_AUGMENTATIONS = ("flip", "shuffle", "occlude", "noise")
AUGMENTATIONS = (*PAPER_AUGMENTATIONS, "loss", "rtt")


@dataclass(frozen=True)
class NeuralOptions(Options):
    views: tuple[str, ...] = VIEWS
    network: str = "cnn2"
    tcp_windows: bool = False
    augment: tuple[str, ...] = PAPER_AUGMENTATIONS
    supcon_mean: str | None = None  # None: as the method's paper has it
    supcon_views: str = "pooled"
    train_ways: int | None = None
    train_shots: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "views", chosen_from("views", self.views, VIEWS))
        object.__setattr__(self, "augment", chosen_from("augment", self.augment, AUGMENTATIONS))
        if not self.views:
            raise UsageError("views must name at least one view.")
        check_choice("network", self.network, ("cnn2", "cnn4"))
        check_choice("supcon_mean", self.supcon_mean, ("inside", "outside"))
        check_choice("supcon_views", self.supcon_views, ("pooled", "each"))
        check_count("train_ways", self.train_ways, least=2)
        check_count("train_shots", self.train_shots)
