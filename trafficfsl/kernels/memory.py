"""Operations on whole records that Numba lacks, or compiles a byte at a time.

These are only names for kernels to call. `intrinsics` gives them their code.
"""

from trafficfsl.kernels.types import Record


def copy_record(source: Record, target: Record) -> None:
    """Overwrite `target` with another record of its type."""


def clear_record(record: Record) -> None:
    """Set every byte to zero."""


def prefetch(record: Record) -> None:
    """Start to bring the record into the processor's cache."""


def add_scaled(source: Record, factor: float, target: Record) -> None:
    """Add `factor` times a record of nothing but float32 to another, as one vector operation."""
