"""Flows as arrays: how a frame is read for a method, and how examples are drawn."""
