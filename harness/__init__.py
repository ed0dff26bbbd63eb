"""Regression tests for the correctness of vision-language-model inference engines."""
