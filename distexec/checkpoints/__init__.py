"""Saving a run between segments, and resuming it.

Segments come in from the tracer and go out to the engine; on the way, what Python read of each is logged, and now and
then the live arrays are saved. Python's frames cannot be saved. So a resumed run calls the model again from the start,
and is told from the log what each segment gave, until it reaches the saved arrays. Digests of each segment's operations
and inputs show whether it really repeats the first run.
"""
