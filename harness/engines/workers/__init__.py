"""Engines that run in a child process: the protocol, and what their workers share."""
