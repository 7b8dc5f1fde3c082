"""Running programs on GPUs, through CuPy."""
