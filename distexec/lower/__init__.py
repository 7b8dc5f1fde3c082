"""From placed tasks to one flat program a rank, with its buffers and messages, and the proof that it cannot hang."""
