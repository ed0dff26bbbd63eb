"""Requests and comparisons that several scenarios share."""
