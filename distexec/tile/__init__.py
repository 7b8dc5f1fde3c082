"""Cutting operations into tasks, and deciding how to cut them and where they run."""
