"""What counts as the use of a changed line. In these sources, `# ran` marks what a check ran."""

import pytest

from harness.jobs.pull_request.diff import find_diff
from harness.jobs.pull_request.proofs import proofs_of
from harness.jobs.pull_request.recording import Ran
from harness.jobs.pull_request.statements import as_lines, statements_of
from tests.jobs.pull_request.conftest import Repository

SOURCES = {
    "engine/__init__.py": "from .kernels import LIMIT\n__version__ = '1.0'\n",
    "engine/kernels.py": """\
import math, json
from dataclasses import dataclass
LIMIT = 10
UNUSED = 11
SOURCE = "a + b"
KERNEL = build(SOURCE)
TABLE = {"alpha": 1, "beta": 2, "gamma": 3, "used": hook, "shared": add}
TABLE["delta"] = 4
if math.pi:
    FAST = True
else:
    FAST = 7

@dataclass
class Config:
    given: int = 20
    left: int = 21

class Cache:
    step = 30
    spare = 31

    def grow(self, UNUSED):
        return self.step + UNUSED  # ran

    def shrink(self):
        return self.spare, json.dumps(0)

def add(a, passed=40, omitted=41):
    if KERNEL is None or not FAST:  # ran
        return math.floor(a)  # ran
    return KERNEL(a)

def hook():
    return 0  # ran

register("alpha", spare)

def spare(kind):
    return kind
""",
    "engine/run.py": """\
from engine import LIMIT as MOST
from .kernels import TABLE, Config, add

def run(kind):
    config = Config(given=1)  # ran
    TABLE[kind], TABLE["alpha"], config.given, config.left  # ran
    return (  # ran
        add(MOST, 2)  # ran
        if kind  # ran
        else 50
    )
""",
}


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("engine")
    (folder / "engine").mkdir()
    for name, text in SOURCES.items():
        (folder / name).write_text(text)
    return Repository(folder)


def left_unjudged(engine, *, followed=True):
    diff = find_diff(engine.folder, "main", follow_lines=followed, out=engine.folder / "reports")
    live = {
        name: as_lines(n for n, line in enumerate(text.split("\n"), 1) if line.endswith("# ran"))
        for name, text in SOURCES.items()
    }
    imported = {
        name: as_lines(n for one in statements_of(text.encode()) if one.at_import for n in one.span)
        & ~as_lines(n for n, line in enumerate(text.split("\n"), 1) if line.endswith("= 7"))
        for name, text in SOURCES.items()
    }
    ran = Ran({name: live[name] | imported[name] for name in SOURCES}, live)
    proofs = proofs_of(diff, lambda _: False, followed=followed)
    engine.git("checkout", "-q", ".")
    engine.git("clean", "-fdq")
    return {one.place.name or one.place.file for one in proofs if not one.holds(ran, ran, "gamma")}


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("= 10", "= 0", None),  # under another name, in another module
        ("= 11", "= 0", "UNUSED"),  # a parameter has its name
        ("a + b", "a - b", "SOURCE"),
        ("build(SOURCE)", "build(SOURCE, 1)", "KERNEL"),
        ("= True", "= False", None),
        ("= 7", "= 0", "FAST #2"),  # the import did not run it
        ("math.pi", "math.e", None),
        ('a": 1', 'a": 0', None),  # read by its key
        ('a": 2', 'a": 0', "TABLE['beta']"),
        ('a": 3', 'a": 0', None),  # the model's type
        ('"used"', '"in-use"', None),  # its function ran
        ('"shared"', '"idle"', {"TABLE['idle']", "TABLE['shared']"}),
        (
            '"alpha", spare',
            '"beta", spare',
            {"register('alpha', spare)", "register('beta', spare)"},
        ),
        ("] = 4", "] = 0", "TABLE['delta']"),
        ("= 20", "= 0", "Config.given"),
        ("= 21", "= 0", None),
        ("= 30", "= 0", None),
        ("= 31", "= 0", "Cache.spare"),
        ("=40", "=0", "add"),
        ("=41", "=0", None),
        ("def spare(kind)", "def spare(kind, other)", "spare"),
        ("class Cache:", "class Cache(object):", None),
        ("math, json", "json, math, os", None),
        ("math, json", "math, ujson as json", "import math, ujson as json"),
        ("math, json", "math", "import math, json"),  # a function that did not run still needs it
        ("'1.0'", "'1.1'", None),
        ("MOST, 2", "MOST, 3", None),
        ("else 50", "else 0", "run"),
    ],
)
def test_a_changed_line_counts_only_where_it_is_used(engine, old, new, name):
    [file] = [file for file, text in SOURCES.items() if old in text]
    engine.edit(file, old, new)
    assert left_unjudged(engine) == ({name} - {None} if not isinstance(name, set) else name)


def test_docs_and_tests_need_no_judgement_and_a_template_does(engine):
    for name in ("README.md", "engine/README.md", "NOTES.md", "engine/test_x.py", "engine/chat.md"):
        (engine.folder / name).write_text("words")
    for folder in ("examples", "engine/reports", "engine/tests"):
        (engine.folder / folder).mkdir()
        (engine.folder / folder / "code.py").write_text(f"in_{folder.replace('/', '_')} = 1")
    assert left_unjudged(engine) == {"engine/chat.md", "in_engine_reports"}


def test_no_change_to_a_built_engine_is_judged(engine):
    engine.edit("engine/run.py", "MOST, 2", "MOST, 3")
    assert left_unjudged(engine, followed=False) == {"engine/run.py"}


def test_the_digest_of_a_change_is_the_same_on_every_python(engine):
    engine.edit("engine/kernels.py", "return kind", "return [f'{kind!r:>{LIMIT}} {\"é\"}', ()]")
    diff = find_diff(engine.folder, "main", follow_lines=True, out=engine.folder / "reports")
    engine.git("checkout", "-q", ".")
    assert diff.digests == {"engine/kernels.py": "db7be6fb9930bb71"}
