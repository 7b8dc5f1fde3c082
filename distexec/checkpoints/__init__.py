"""Saving a run between segments, and resuming it.

Python's frames cannot be saved. So a resumed run calls the model again from the start, and is told from a log what
each segment gave, until it reaches the saved arrays. `runner` does that; the other modules serve it.
"""
