"""Telling the user what happened."""
