"""Engines behind an HTTP chat route."""
