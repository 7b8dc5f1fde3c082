"""Run unchanged NumPy across MPI ranks."""
