"""Bisects of small generated repositories, whose engine is a scripted server."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness.checks.scenario import Scenario, judged
from harness.core.errors import UsageError
from harness.core.request import prompt
from harness.engines.registry import find_setup
from harness.jobs.bisect.commits import CommitRange
from harness.jobs.bisect.examine import Question
from harness.jobs.bisect.search import begin, bisect
from harness.judge.claims.contract import FinishReason
from harness.judge.claims.sameness import SameText
from harness.results.bisect import Bisection

ENGINE = f"cmd:{sys.executable} -S server.py {{port}}"
BUILD = "! grep -q unbuildable faults && cp source.py server.py"


def plan(subject):
    def ending():
        exchange = subject.driver.first_answer(prompt("hello"))
        claim = FinishReason(exchange, value="length", says="It ends wrongly")
        return judged(subject, "It ends rightly", claim)

    def twice():
        with subject.driver.history() as history:
            first, second = (history.ask(prompt("hello")) for _ in range(2))
        claim = SameText(second, first, says="The second call differs")
        return judged(subject, "Two calls agree", claim)

    return iter([("ending", ending), ("twice", twice)])


SMALL = (Scenario("small", plan),)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))


class Repo:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.git("init", "-q", "-b", "main")
        shutil.copy(Path(__file__).parents[2] / "scripted_server.py", folder / "source.py")

    def git(self, *words):
        who = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
        env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
        command = ["git", "-C", self.folder, *who, *words]
        return subprocess.check_output(command, text=True, env=env).strip()

    def commits(self, *faults):
        made = []
        for number, listed in enumerate(faults):
            (self.folder / "faults").write_text(listed)
            self.git("add", "faults", "source.py")
            self.git("commit", "-q", "--allow-empty", "-m", f"Change {number}")
            made.append(self.git("rev-parse", "HEAD"))
        return made

    def line(self, good, bad):
        return CommitRange(find_setup(ENGINE, "scripted"), self.folder, good, bad, BUILD)

    def bisect(self, good, bad, **asked):
        line, question = self.line(good, bad), Question(SMALL, **{"tries": 2} | asked)
        return bisect(line, question, begin(line, question))

    def files(self):
        paths = (path for path in self.folder.rglob("*") if path.is_file())
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "engine")


def suspects(result):
    return [[revision.id for revision in change.suspects] for change in result.transitions]


def test_names_the_commit_despite_unbuildable_ones_a_false_alarm_and_other_failures(repo):
    commits = repo.commits(
        *("", "", "wrong-ending", "wrong-ending", "unbuildable", "unbuildable"),
        *("false-alarm", "", "leak", "leak", "leak unbuildable", "leak", "leak"),
    )
    (repo.folder / "faults").write_text("the user's unsaved work")
    untouched = repo.files()

    result = repo.bisect(commits[0], commits[-1])

    assert (result.outcome, result.check) == ("found", "small/twice")
    assert suspects(result) == [[commits[8]]]
    assert f"the first bad commit is {commits[8][:8]} (Change 8)" in result.headline
    trials = {trial.revision.id: trial for trial in result.trials}
    assert trials[commits[6]].attempts[0] == "fail"
    assert trials[commits[6]].side == "good"
    assert any(trial.reason == "The build exited with status 1." for trial in result.trials)
    [change] = result.transitions
    assert change.after.check.evidence.actual != change.before.check.evidence.exchanges[1].text
    assert repo.files() == untouched


def test_a_failure_that_was_always_there_is_not_followed(repo):
    commits = repo.commits("wrong-ending", "wrong-ending", "wrong-ending leak", "wrong-ending leak")
    result = repo.bisect(commits[0], commits[-1])
    assert (result.check, suspects(result)) == ("small/twice", [[commits[2]]])


def test_a_commit_that_answers_nothing_is_skipped_and_not_blamed(repo):
    commits = repo.commits("", "", "down", "", "leak")
    result = repo.bisect(commits[0], commits[-1])
    assert suspects(result) == [[commits[4]]]
    assert dict(result.timeline())[result.revisions[2]].side == "skip"


def test_answering_nothing_can_be_the_fault_that_is_followed(repo):
    commits = repo.commits("", "down", "down")
    assert suspects(repo.bisect(commits[0], commits[-1], tries=1)) == [[commits[1]]]


def test_skips_that_hide_the_answer_give_a_range(repo):
    commits = repo.commits("", "unbuildable", "unbuildable leak", "leak", "leak")
    result = repo.bisect(commits[0], commits[-1], tries=1)
    assert (result.outcome, suspects(result)) == ("range", [commits[1:4]])
    assert f"one of the 3 from {commits[1][:8]} to {commits[3][:8]}" in result.headline


@pytest.mark.parametrize("check", [None, "small/twice"])
@pytest.mark.parametrize(
    ("ends", "outcome", "words"),
    [
        (("", ""), "no regression", "No regression between these"),
        (("leak", "leak"), "not judged", "Try another --good"),
        (("leak", ""), "not judged", "Swap the two"),
        (("", "unbuildable"), "not judged", "cannot be tested. The build exited"),
    ],
)
def test_ends_are_verified_first(repo, ends, check, outcome, words):
    good, middle, bad = repo.commits(ends[0], "leak", ends[1])
    result = repo.bisect(good, bad, check=check, tries=1)
    assert (result.outcome, result.transitions) == (outcome, ())
    assert words in result.headline
    assert middle not in [trial.revision.id for trial in result.trials]


def test_a_newer_good_end_finds_the_fix(repo):
    commits = repo.commits("leak", "leak", "", "")
    result = repo.bisect(good=commits[-1], bad=commits[0], tries=1)
    assert (result.transitions[0].kind, suspects(result)) == ("fixed", [[commits[2]]])
    assert "the commit that fixed it" in result.headline


def test_a_scan_shows_two_transitions_between_good_ends(repo):
    commits = repo.commits("", "leak", "leak", "", "")
    result = repo.bisect(commits[0], commits[-1], scan=True, tries=1)
    assert [trial.side for _, trial in result.timeline()] == ["good", "bad", "bad", "good", "good"]
    told = f"small/twice broke in {commits[1][:8]} and was fixed in {commits[3][:8]}."
    assert result.headline == told


def test_a_fault_from_a_merged_branch_is_traced_into_it(repo):
    [good] = repo.commits("")
    repo.git("checkout", "-q", "-b", "topic")
    branch = repo.commits("harmless", "leak", "leak")
    repo.git("checkout", "-q", "main")
    repo.commits("")
    repo.git("merge", "-q", "--no-ff", "-m", "Merge topic", "topic")
    assert suspects(repo.bisect(good, "main", tries=1)) == [[branch[1]]]


def test_a_submodule_is_taken_from_the_users_copy_at_its_pinned_commit(repo, tmp_path):
    library = Repo(tmp_path / "library")
    old, new = library.commits("", "leak")
    repo.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", library.folder, "vendor")
    shutil.rmtree(library.folder)
    commits = []
    for pinned in (old, new):
        repo.git("-C", "vendor", "checkout", "-q", pinned)
        repo.git("add", "vendor")
        commits += repo.commits("")
    line = repo.line(*commits)
    with line.at(line.good):
        assert Path("vendor/faults").read_text() == ""
    with line.at(line.bad):
        assert Path("vendor/faults").read_text() == "leak"


def test_a_partial_clone_is_completed_in_our_copy_and_not_in_the_users(repo, tmp_path):
    old, new = repo.commits("old", "new")
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.git("clone", "-q", "--filter=blob:none", repo.folder.as_uri(), tmp_path / "partial")
    repo.folder = tmp_path / "partial"
    untouched, line = repo.files(), repo.line(old, new)
    with line.at(line.good):
        assert Path("faults").read_text() == "old"
    assert repo.files() == untouched


def test_the_command_writes_a_report_and_a_reproduction(repo, command):
    commits = repo.commits("", "aborts", "aborts")
    asked = ["--engine", ENGINE, "--model", "scripted", "--repo", repo.folder, "--build", BUILD]
    asked += ["--good", commits[0], "--bad", "HEAD", "--check", "repeat/same-request", "--tries", 1]
    status, printed = command("bisect", *asked, "--out", "out")
    assert status == 0
    assert f"the first bad commit is {commits[1][:8]}" in printed
    assert "exited with status 9" in Path("out/index.html").read_text()
    assert "server.py" in Path("out/reproduction/reproduce.py").read_text()

    saved = Bisection.model_validate_json(Path("out/bisect.json").read_text())
    Path("out/bisect.json").write_text(saved.replace(outcome="unfinished").model_dump_json())
    with pytest.raises(UsageError, match="unfinished bisect of another question"):
        command("bisect", *asked, "--out", "out", "--seed", 1)
    status, printed = command("bisect", *asked, "--out", "out")
    assert "Resuming, with 3 revisions" in printed
    assert ": passed" not in printed
    assert f"the first bad commit is {commits[1][:8]}" in printed


def test_an_interrupted_bisect_resumes_without_repeating_an_attempt(repo):
    commits = repo.commits("", "", "", "leak", "leak", "leak")
    line, question = repo.line(commits[0], commits[-1]), Question(SMALL, tries=1)
    saved, said = [], []

    def interrupt(record):
        saved.append(record.model_dump_json())
        if len(record.trials) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bisect(line, question, begin(line, question), save=interrupt)
    partial = Bisection.model_validate_json(saved[-1])
    assert (partial.outcome, partial.exit_status) == ("unfinished", 3)

    result = bisect(line, question, partial, say=said.append)
    assert suspects(result) == [[commits[3]]]
    assert not [t for t in partial.trials if any(t.revision.name in told for told in said)]


def test_mistakes_are_named(repo, tmp_path):
    first, second = repo.commits("", "leak")
    with pytest.raises(UsageError, match="--good 'nope' is no commit"):
        repo.line("nope", second)
    with pytest.raises(UsageError, match="are one commit"):
        repo.line("main", second)
    with pytest.raises(UsageError, match="Did you mean small/twice"):
        repo.bisect(first, second, check="small/twise")
    with pytest.raises(UsageError, match="not a git repository"):
        CommitRange(find_setup(ENGINE, "scripted"), tmp_path / "none", first, second, None)
    repo.git("checkout", "-q", "-b", "aside", first)
    [aside] = repo.commits("other")
    with pytest.raises(UsageError, match="git merge-base"):
        repo.line(aside, second)


def test_a_pasted_request_is_bisected_with_all_of_its_fields(command, tmp_path):
    repo = Repo(tmp_path / "repo")
    good, guilty, bad = repo.commits("", "loops-on-field", "loops-on-field")
    Path("faults").write_text("loops-on-field")
    shutil.copy(repo.folder / "source.py", "server.py")
    Path("request.json").write_text(
        '{"messages": [{"role": "user", "content": "Hi"}], "a_field": 1}'
    )
    engine = ("--engine", ENGINE, "--model", "scripted")
    assert command("replay", "request.json", *engine, "--save", "kept")[0] == 1
    span = ("--repo", repo.folder, "--build", BUILD, "--good", good, "--bad", bad, "--tries", 1)
    command("bisect", *engine, *span, "--reproduction", "kept", "--out", "out")
    found = Bisection.model_validate_json(Path("out/bisect.json").read_text())
    assert suspects(found) == [[guilty]]
