"""HTML, JUnit, Markdown and terminal output."""
