"""`harness run --base`: a checkout against a revision of itself, with no stored baseline."""
