"""Flows as sets of tokens, and the index of enrolled flows. They belong to no method."""
