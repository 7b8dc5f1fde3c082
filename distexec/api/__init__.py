"""Wiring the stages together, behind the public functions."""
