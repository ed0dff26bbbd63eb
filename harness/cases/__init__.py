"""Datasets, image loading and rendered test images."""
