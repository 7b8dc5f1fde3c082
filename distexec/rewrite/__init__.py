"""The optimiser: an ordered list of named passes, each a pure function from graph to graph."""
