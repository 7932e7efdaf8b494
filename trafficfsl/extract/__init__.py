"""From captures and data sets to flow tables: bytes, frames, packets, flows, batches."""
