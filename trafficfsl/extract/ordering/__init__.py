"""Puts frames in time order: within a file, across overlapping files, and past a step back."""
