"""Telling a loop from honest repetition."""
