"""Saving a check with all that it needs, and making it again."""
