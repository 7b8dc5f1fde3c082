"""Fused operations: loop nests, chains of them that run block by block, and their translation to C."""
