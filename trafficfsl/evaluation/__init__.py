"""Compares methods without fooling their user: splits, episodes, metrics and reports."""
