"""Verdicts on several flows together: an activity, a client, a host or a capture."""
