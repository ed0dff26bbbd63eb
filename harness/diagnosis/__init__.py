"""Sweeps and stage-by-stage comparison."""
