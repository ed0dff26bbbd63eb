"""HTML, JUnit, Markdown, CSV and terminal output, computed from saved records alone."""

from pathlib import Path

from harness.core.files import write_atomically
from harness.report.junit import junit_xml
from harness.report.outline import Outline
from harness.report.page import PAGE_FILE
from harness.report.run_page import run_html
from harness.report.summary import summary_markdown
from harness.results.run import Run


def write_run(run: Run, out_dir: Path) -> None:
    """Write index.html, junit.xml and summary.md. Their commands expect run.json beside them."""
    outline = Outline(run, out_dir)
    write_atomically(out_dir / PAGE_FILE, run_html(outline))
    write_atomically(out_dir / "junit.xml", junit_xml(outline))
    write_atomically(out_dir / "summary.md", summary_markdown(outline))
