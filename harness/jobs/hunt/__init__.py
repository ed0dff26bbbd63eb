"""Searching for a short history of requests that changes an answer."""
