"""Turns flows into the sparse vectors by which they are compared."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from trafficfsl.domains import HOST_NAME_COLUMNS, registered_domains
from trafficfsl.kernels import Array
from trafficfsl.models.contract import Learner
from trafficfsl.models.data.flows import Flows, offsets_of
from trafficfsl.models.data.names import hashed_texts
from trafficfsl.models.data.reader import FlowReader
from trafficfsl.models.data.requirements import InputRequirements
from trafficfsl.models.methods.fingerprint import Fingerprint
from trafficfsl.models.methods.fingerprint.vectors import Vectors
from trafficfsl.models.state import Base
from trafficfsl.models.unlabelled.neighbours import NeighbourIndex
from trafficfsl.table.settings import Settings

NAME_COLUMNS = (*HOST_NAME_COLUMNS, "ja4")
NAME_WEIGHTS = np.array([1.0, 0.3, 0.2], np.float32)  # of a host name, its domain and a JA4
# Another method's embedding becomes tokens, each telling the side of some random planes.
EMBEDDING_TOKENS = 24
PLANES_A_TOKEN = 12
EMBEDDING_WEIGHT = 0.1
KEY_MIXER = np.uint32(0x9E3779B1)


@dataclass(frozen=True)
class Vectoriser:
    reader: FlowReader
    tokens: Fingerprint
    other_method: Learner | None = None
    idf_power: float = 1.0  # less where the tokens' weights hold an IDF already

    def vectors(self, flows: Flows, names: Array | None = None) -> Vectors:
        """`names` are from `name_keys`."""
        vectors = self.tokens.vectors(flows)
        if self.other_method is not None:
            keys = _embedding_keys(self.other_method.embed(flows))
            vectors = _with_tokens(vectors, keys, np.float32(EMBEDDING_WEIGHT))
        return vectors if names is None else _with_tokens(vectors, names, NAME_WEIGHTS)

    def index(self, flows: Flows, moments: Array, names: Array | None = None) -> NeighbourIndex:
        return NeighbourIndex(self.vectors(flows, names), moments, self.idf_power)


def plain_vectoriser(settings: Settings) -> Vectoriser:
    reader = FlowReader(settings, InputRequirements(wanted={"times", "protocol"}))
    return Vectoriser(reader, Fingerprint(Fingerprint.options_type(), settings))


def vectoriser_of(base: Base) -> Vectoriser:
    learner = base.learner
    if isinstance(learner, Fingerprint):
        return Vectoriser(learner.reader, learner, idf_power=0.5 if base.weights else 1.0)
    tokens = plain_vectoriser(learner.reader.settings).tokens
    return Vectoriser(learner.reader, tokens, learner if base.weights else None)


def host_names(frame: pl.DataFrame) -> pl.Series:
    """Return the name by which each flow's client knew the server, or null."""
    names = [pl.col(name).cast(pl.String) for name in HOST_NAME_COLUMNS if name in frame.columns]
    nulls = pl.repeat(None, pl.len(), dtype=pl.String)
    return frame.select(pl.coalesce(*names, nulls).str.to_lowercase()).to_series()


def name_keys(frame: pl.DataFrame) -> Array:
    """Return (flows, 3): the hashes of a host name, its domain and a JA4, or 0."""
    names = host_names(frame)
    domains = "*." + registered_domains(names)
    fingerprints = frame["ja4"] if "ja4" in frame.columns else names.clear(len(frame))
    return np.stack([hashed_texts(texts) for texts in (names, domains, fingerprints)], axis=1)


def _embedding_keys(embeddings: Array) -> Array:
    shape = (embeddings.shape[1], EMBEDDING_TOKENS * PLANES_A_TOKEN)
    planes = np.random.default_rng(0).standard_normal(shape, np.float32)
    sides = (embeddings @ planes > 0).reshape(len(embeddings), EMBEDDING_TOKENS, PLANES_A_TOKEN)
    codes = sides @ (1 << np.arange(PLANES_A_TOKEN))
    numbers = codes + (np.arange(1, EMBEDDING_TOKENS + 1) << PLANES_A_TOKEN)
    return np.asarray(numbers.astype(np.uint32) * KEY_MIXER)


def _with_tokens(vectors: Vectors, keys: Array, weights: Array | np.float32) -> Vectors:
    """Append to each vector the keys of its row that are not 0."""
    rows, columns = np.nonzero(keys)
    if len(rows) == 0:
        return vectors
    ends = vectors.offsets[1:][rows]
    added = offsets_of(np.count_nonzero(keys, axis=1))
    return Vectors(
        vectors.offsets + added,
        np.insert(vectors.keys, ends, keys[rows, columns]),
        np.insert(vectors.values, ends, np.broadcast_to(weights, keys.shape[1:])[columns]),
    )
