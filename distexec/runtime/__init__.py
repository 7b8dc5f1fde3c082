"""Running programs on ranks, and timing those ranks."""
