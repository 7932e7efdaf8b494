"""What a method may offer beyond the contract. It needs only to have the member."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

from trafficfsl.kernels import Array
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows, Tensors


@runtime_checkable
class ChecksHead(Protocol):
    def check_head(self, head: Tensors, class_count: int) -> None:
        """Raise `ValueError` if a head from a file could make compiled code misbehave."""


@runtime_checkable
class Describes(Protocol):
    def facts(self, head: Tensors) -> dict[str, str]:
        """Return lines for `inspect`, by their titles."""


@runtime_checkable
class HasFixedScale(Protocol):
    """Its evidence is about 1 for a class's own flows, and about 0 for flows unlike them."""

    inverse_temperature: float  # that usually suits its logits


@runtime_checkable
class FitsAlike(Protocol):
    def fit_head_like(self, head: Tensors, examples: Examples) -> Tensors:
        """Fit a head for a fold with the choices that `head` made, so that their scores compare.

        Several threads may call it at once.
        """


@runtime_checkable
class Standardises(Protocol):
    def standardised(self, flows: Flows) -> Flows:
        """Return the flows as the method reads them, which is how they are to be matched too."""


@runtime_checkable
class Explains(Protocol):
    def explainer(
        self, head: Tensors, enrolled: Examples
    ) -> Callable[[Flows, Array], tuple[Array, Array]]:
        """Return a function of flows and their chosen classes, which serves every batch.

        It gives each flow's nearest enrolled rows in that class, padded with -1, and its deciding
        sizes, padded with 0.
        """


@runtime_checkable
class ChoosesScope(Protocol):
    def reads_whole_flows(self, head: Tensors) -> bool:
        """Say whether this head uses the stored views, so that a flow must end to be judged."""


@runtime_checkable
class ScoresEpisodes(Protocol):
    def episode_logits(self, flows: Flows, support: Array, queries: Array, ways: int) -> Array:
        """Do what `scoring.episode_logits` does, faster than an episode at a time."""


@runtime_checkable
class SharesEncoder(Protocol):
    # Learners with the same key, other than None, would train the same encoder.
    encoder_key: object
