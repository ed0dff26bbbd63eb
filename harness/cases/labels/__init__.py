"""Ground truth in the layouts of annotation tools and public datasets."""
