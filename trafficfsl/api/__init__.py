"""The public functions, one file a job. The commands call these, and nothing below them.

An input is a path, a URI, "-" for standard input, a frame of flows, or a list of those.
"""
