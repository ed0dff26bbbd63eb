"""Finding the release or commit at which a check changes."""
