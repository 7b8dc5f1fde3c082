"""Running the user's function on lazy arrays that record a graph."""
