"""Measuring the ranks and their links."""
