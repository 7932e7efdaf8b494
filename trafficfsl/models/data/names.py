"""Server names, DNS names and JA4 as hashes: the only form in which a model may hold them."""

import zlib
from enum import IntEnum

import numpy as np
import polars as pl

from trafficfsl.kernels import Array

HASHED_COLUMNS = ("server_name", "dns_name", "ja4")
# The last two labels, or three under such suffixes as co.uk. Not by the Public Suffix List, whose
# updates would change the hashes that saved models hold.
DOMAIN = r"([^.]+\.(?:(?:ac|co|com|edu|gov|ne|net|or|org)\.[a-z]{2}|[^.]+))$"


class HashedName(IntEnum):
    """The columns of `Flows.names`."""

    SERVER = 0
    DNS = 1  # where it is not the server's name again; a name has the same hash in both
    DOMAIN = 2
    JA4 = 3


def hashed_texts(texts: pl.Series) -> Array:
    """Return a 32-bit number for each text, the same in every release, and 0 for a null."""
    texts = texts.cast(pl.String)
    hashes = {text: zlib.crc32(text.encode()) for text in texts.drop_nulls().unique()}
    return texts.replace_strict(hashes, default=0, return_dtype=pl.UInt32).to_numpy()


def hashed_names(frame: pl.DataFrame) -> Array:
    """Return (flows, kinds of `HashedName`), with 0 for none. A table need not have the columns."""
    server, dns, ja4 = (_plain_texts(frame, column) for column in HASHED_COLUMNS)
    domain = server.fill_null(dns).str.extract(DOMAIN)
    hashes = np.empty((len(frame), len(HashedName)), np.uint32)
    hashes[:, HashedName.SERVER] = hashed_texts(server)
    hashes[:, HashedName.DNS] = hashed_texts(dns.set(dns.eq_missing(server), None))
    hashes[:, HashedName.DOMAIN] = hashed_texts("*." + domain)
    hashes[:, HashedName.JA4] = hashed_texts(ja4)
    return hashes


def _plain_texts(frame: pl.DataFrame, column: str) -> pl.Series:
    """Spell a name as DNS compares it: in lower case, and with no final dot."""
    if column not in frame.columns:
        return pl.repeat(None, len(frame), dtype=pl.String, eager=True)
    return frame[column].cast(pl.String).str.to_lowercase().str.strip_chars(". ").replace("", None)
