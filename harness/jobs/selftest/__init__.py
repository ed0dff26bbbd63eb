"""Planting faults in the bundled stack, to prove that the scenarios catch them."""
