"""Requests as bug reports give them: JSON, or a script that is read and never run."""
