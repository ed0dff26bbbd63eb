"""Downloads, twins and GGUF export."""
