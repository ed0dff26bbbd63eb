"""Two engines on one request, compared stage by stage."""
