"""Pure functions that judge: claims, scores, loops, distances and precision."""
