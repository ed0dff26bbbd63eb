"""What the jobs save, and what reports are drawn from."""
