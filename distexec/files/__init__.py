"""The user's files: reading a model's inputs, and writing without ever losing what was there."""
