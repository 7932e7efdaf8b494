"""Scores and keys in, frames out. Nothing here sees a model."""
