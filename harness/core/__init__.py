"""Records, errors, cards and settings that every other package shares."""
