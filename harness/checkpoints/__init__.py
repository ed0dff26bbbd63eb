"""A card's weights, twins, and export to GGUF."""
