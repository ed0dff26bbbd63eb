"""The pytest plug-in: a fixture, assertions, and scenarios as test items."""
