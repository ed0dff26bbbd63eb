"""Names that stored files hold, and that the source no longer uses."""

import json
import subprocess
import sys

import harness
from harness._moved import MOVED


def test_a_stored_script_finds_its_worker_and_a_plug_in_is_spared_the_stack():
    program = f"""
import importlib, sys
from harness.workers.plugin import PluginWorker
assert "harness.stack" not in sys.modules
for old, new in {MOVED}.items():
    importlib.import_module(old)
from harness.workers.bundled import Bundled
from harness.faults import Planted
assert issubclass(Planted, Bundled)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_run_with_retired_keys_opens(tmp_path):
    info = {"modes": {"kv-8bit": {"lacking": "unknown flag"}}}
    tested = [{"setup": {"engine": "mlx", "card": {}}, "info": info}]
    (tmp_path / "run.json").write_text(
        json.dumps({"format": 1, "has_codes": True, "tested": tested})
    )
    [opened] = harness.load_run(tmp_path).tested
    assert opened.info.modes["kv-8bit"].unsupported_if == "unknown flag"
