"""Reproductions, hunting and bisecting."""
