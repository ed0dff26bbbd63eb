"""Judging a checkpoint from its files, alone and against the one that it was made from."""
