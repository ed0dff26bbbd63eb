"""What a correct engine makes true. `reproduce.py` embeds it, so it needs no library."""
