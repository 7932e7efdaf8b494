"""Learns from traffic that has no labels: its groups, their classes, and how they have changed."""
