import fnmatch
import re
from pathlib import Path

import pytest

from harness.checks import find_scenarios
from harness.core.check import Check
from harness.engines.registry import find_setup
from harness.engines.spec import specs
from harness.jobs.pull_request import outputs
from harness.jobs.pull_request.aiming import aimed
from harness.jobs.pull_request.base import Before
from harness.jobs.pull_request.choosing import OF_A_MODEL, Depth, Engine, choose
from harness.jobs.pull_request.diff import Diff
from harness.jobs.pull_request.imports import Imports
from harness.jobs.pull_request.ordering import in_order
from harness.jobs.pull_request.recording import Ran
from harness.jobs.pull_request.relevance import other_jobs
from harness.jobs.pull_request.statements import Edit, as_lines, edit_between, statements_of
from harness.jobs.pull_request.templates import choose_templates, is_parser
from harness.jobs.pull_request.uses import Code
from harness.jobs.run.plan import Plan
from harness.jobs.run.units import Choices, Target
from tests.broken_modes import BROKEN

CACHE = """\
def step(x):
    if x.sinks:
        return 1
    if x.batch:
        return 2
    return 3

def ring(x):
    if x.batch:
        return 4
    return 5
"""
TEXT = "from ...cache import step\ndef run(x):\n    a = 6\n    b = 7\n    return 8\n"
SOURCES = {
    "app/cache.py": CACHE,
    "app/serve.py": "from . import cache\ndef route():\n    return 9",
    "app/moe_offload.py": "def repack():\n    return 9",
    **{f"app/models/{name}_moe/text.py": "" for name in ("one", "two")},
    "app/models/alpha/text.py": TEXT,
    "app/models/beta_vl/text.py": "from ..alpha import text",
    "app/models/gamma/text.py": "from app.cache import step",
    "app/models/omega/text.py": "from app.cache import ring, step\nstep(sinks=1)",
    **{f"app/models/like{n}/text.py": "from app.cache import step" for n in range(9)},
}
PLAIN = {"app/cache.py": [2, 4, 6]}
SURVEY = {
    "twin:alpha": PLAIN | {"app/models/alpha/text.py": [3]},
    "twin:beta_vl": PLAIN | {"app/models/alpha/text.py": [3, 4]},
    "twin:omega": {"app/cache.py": [2, 3, 9, 11]},
}


def hexadecimal(ran):
    return {file: f"{as_lines(lines):x}" for file, lines in ran.items()}


def diff_of(file, line):
    edits = {file: Edit((as_lines([line]),), {}, ())} if line else {}
    return Diff(Path(), "", Path(), "", None, edits, () if line else (file,), {})


def ran(lines):
    own = {file: as_lines(numbers) for file, numbers in lines.items()}
    return Ran(own, own)


def chosen(file, number=None, large=()):
    """For an edit to the line that ends in this number. `surveyed` has the twins that it took."""
    code, surveyed = Code(Path()), []
    before = SOURCES.get(file, "").encode()
    after = re.sub(b" %d$" % (number or 0), b" 0", before, flags=re.M) or b"x = 1"
    code.texts, code.statements = SOURCES, lambda _: statements_of(after)
    edits = {file: edit_between(before, after)} if file.endswith(".py") else {}
    diff = Diff(Path(), "", Path(), "", None, edits, () if edits else (file,), {})

    def survey(models):
        surveyed.extend(models)
        return [ran(SURVEY.get(model, PLAIN)) for model in models]

    engine = Engine(
        Imports(code, (name.split("/")[2] for name in SOURCES if "models" in name)),
        ("standard",),
        lambda name: [f"{'own' if name in large else 'twin'}:{name}"] * (name != "gamma"),
        survey,
        lambda: ran(PLAIN | {"app/serve.py": [3]}),
        frozenset(f"own:{name}" for name in large),
    )
    choice = choose(diff, engine)
    choice.surveyed = surveyed
    return choice


def test_an_architecture_is_checked_and_those_that_borrow_its_code_are_compared():
    choice = chosen("app/models/alpha/text.py", 6)
    assert choice.depths == {"twin:alpha": Depth.CORE, "twin:beta_vl": Depth.OUTPUTS}
    assert "Outputs are compared on twin:beta_vl" in choice.reasons[1]
    assert choice.surveyed == ["twin:alpha"]


def test_a_large_twin_gets_a_few_requests_and_only_for_its_own_code():
    choice = chosen("app/models/alpha/text.py", 6, large=("alpha", "beta_vl"))
    assert choice.depths == {"own:alpha": Depth.OUTPUTS}


def test_a_parser_is_not_taken_for_its_architecture_and_a_head_is():
    files = ("a/tools/parsers/alpha.py", "a/tool_parsers/alpha.py", "a/tools/parsers/__init__.py")
    assert [*map(is_parser, files)] == [True, True, False]
    assert Imports(Code(Path()), ["alpha"]).owner("a/drafters/alpha_mtp/config.py") == "alpha"


def test_code_that_only_a_borrower_runs_is_checked_on_the_borrower():
    assert chosen("app/models/alpha/text.py", 7).depths["twin:beta_vl"] == Depth.CORE
    assert chosen("app/models/beta_vl/alpha.py").depths == {"twin:beta_vl": Depth.ALL}


def test_lines_that_a_plain_call_does_not_run_are_looked_for_in_every_check():
    assert chosen("app/models/alpha/text.py", 8).depths["twin:alpha"] == Depth.REACHING
    assert chosen("app/cache.py", 2).served == {"standard": Depth.REACHING}
    assert chosen("app/cache.py", 3).served == {"standard": Depth.CORE}


def test_shared_code_gets_the_standard_set_and_a_few_of_the_models_that_use_it():
    choice = chosen("app/cache.py", 3)
    assert choice.surveyed == ["standard"]
    assert list(choice.depths.values()) == [Depth.REACHING, *[Depth.OUTPUTS] * 4]


def test_the_model_that_names_a_condition_is_the_first_to_be_tried_for_its_lines():
    choice = chosen("app/cache.py", 1)
    assert choice.surveyed[:2] == ["standard", "twin:omega"]
    assert len(choice.surveyed) == 3
    assert choice.depths["twin:omega"] == Depth.CORE


def test_the_only_model_that_enters_a_function_is_searched_for_its_other_lines():
    assert chosen("app/cache.py", 4).depths["twin:omega"] == Depth.REACHING


def test_shared_code_that_is_named_like_a_kind_of_model_is_checked_on_one():
    assert chosen("app/moe_offload.py", 9).depths["twin:one_moe"] == Depth.CORE


def test_only_shared_code_is_looked_for_in_the_checks_of_sampling_and_streams():
    own, shared = chosen("app/models/alpha/text.py", 8), chosen("app/cache.py", 2)
    assert own.patterns("twin:alpha", own.depths["twin:alpha"]) == OF_A_MODEL
    assert shared.patterns("standard", shared.depths["standard"]) == ()


def test_what_only_the_server_imports_is_checked_only_there():
    choice = chosen("app/serve.py", 9)
    assert (choice.depths, choice.served) == (
        {"standard": Depth.OUTPUTS},
        {"standard": Depth.REACHING},
    )


def test_a_new_architecture_gets_its_twin_or_is_said_to_have_none_without_a_survey():
    assert chosen("app/models/beta_vl/new.py").depths == {"twin:beta_vl": Depth.ALL}
    choice = chosen("app/models/gamma/new.py")
    assert choice.reasons == ["gamma has no twin, so nothing runs app/models/gamma/new.py."]
    assert not choice.surveyed


def test_without_coverage_the_standard_set_or_the_named_architecture_gets_every_check():
    assert chosen("requirements.txt").depths == {"standard": Depth.ALL}
    assert chosen("tools/models/betavl.cpp").depths == {"twin:beta_vl": Depth.ALL}


def test_another_job_is_out_of_scope_unless_a_model_in_scope_borrows_it():
    code, models = Code(Path()), "mlx_vlm/models"
    code.texts = {
        f"{models}/siglip/vision.py": "",
        f"{models}/bert/bert.py": "",
        f"{models}/gemma3/embedding.py": "from ..siglip import vision\nfrom ... import utils",
        "mlx_vlm/utils.py": "from .trainer import lora\nfrom .models.bert import bert",
        "mlx_vlm/trainer/lora.py": "",
    }
    assert other_jobs(code.texts, specs()["mlx-vlm"], code) == {
        f"{models}/bert/bert.py": "embeddings and classification",
        "mlx_vlm/trainer/lora.py": "training",
    }


@pytest.mark.parametrize(("function", "word"), [("draft", "draft"), ("read_audio", "sound")])
def test_the_check_that_is_named_like_the_change_comes_first_and_no_check_is_lost(function, word):
    target = Target(find_setup("mlx", "tiny-idefics3"))
    scenarios = [outputs.SCENARIO, *find_scenarios(["load", "modes"])]
    units = Plan.of(target, scenarios, Choices()).units
    edit = edit_between(*(f"def {function}():\n    return {n}".encode() for n in (1, 2)))
    diff = Diff(Path(), "", Path(), "", None, {"app/a.py": edit}, (), {"app/a.py": ""})
    first, second, *rest = in_order(units, diff, Code(Path()))
    assert (first, word in second.choices.checks[0]) == (units[0], True)
    named = [id_ for unit in (second, *rest) for id_ in unit.choices.checks]
    assert len(named) == len({*named}) >= sum(id_.startswith("modes/") for id_ in BROKEN)
    assert units[1] in rest


def test_the_core_checks_exist():
    assert all(fnmatch.filter(BROKEN, pattern) for pattern in OF_A_MODEL)


TEMPLATES = {
    "qwen3": {"app/chat.py": [1], "app/parsers/json.py": [1]},
    "qwen3.5": {"app/chat.py": [1]},
    "gemma4": {"app/chat.py": [1], "app/parsers/gemma.py": [1]},
    "muse": {"app/chat.py": [1, 2]},
}


@pytest.mark.parametrize(
    ("file", "line", "expected"),
    [
        ("app/parsers/gemma.py", 9, ["gemma4"]),
        ("app/chat.py", 1, ["qwen3", "qwen3.5"]),
        ("app/chat.py", 2, ["qwen3", "qwen3.5", "muse"]),
        ("common/chat.cpp", None, [*TEMPLATES]),
        ("tools/mtmd/clip.cpp", None, []),
        ("app/cache.py", 1, []),
    ],
)
def test_a_parser_a_template_or_a_route_gets_the_templates_that_use_it(file, line, expected):
    check = Check(id="tools/a/call", scenario="tools", status="pass", reason="")
    survey = {
        name: [Before(check=check, outputs={}, lines={}, live=hexadecimal(ran))]
        for name, ran in TEMPLATES.items()
    }
    assert choose_templates(diff_of(file, line), [*TEMPLATES], lambda: survey) == expected


def test_the_declared_inputs_that_a_change_mentions_are_sent_and_the_nearest_first():
    before = b"def f(r, c):\n    k = r.top_k\n    if c.bias:\n        return 1\nf(min_p=0)"
    code, after = Code(Path()), before.replace(b"1", b"2")
    caller = "from a import f\ndef g(r):\n    r.seed\n    if r.kv_bits:\n        f(r, r)"
    code.texts = {"a.py": after.decode(), "b.py": caller}
    code.statements = lambda file: statements_of(code.texts[file].encode())
    diff = Diff(Path(), "", Path(), "", None, {"a.py": edit_between(before, after)}, (), {})
    names = ("flag-kv_bits", "field-top_k", "field-seed", "config-text_config.bias", "image-thin")
    names += ("amount-top_k", "generate-top_k")  # costly, and so only for a closer mention
    chosen = aimed([f"inputs/{name}" for name in names], diff, code)
    wanted = ("config-text_config.bias", "field-top_k", "flag-kv_bits", "image-thin")
    assert chosen == [f"inputs/{name}" for name in wanted]
