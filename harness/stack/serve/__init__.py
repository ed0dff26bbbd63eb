"""The stack's OpenAI server."""
