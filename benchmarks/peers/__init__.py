"""One module for each way to run a model. Its `prepare` takes the model file, and returns the function to time."""
