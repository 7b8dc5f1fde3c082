"""What was measured of the ranks and links, and the seconds that follow from it."""
