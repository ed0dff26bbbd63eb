import csv
import subprocess
import sys

import pytest

from harness.core.case import Case
from harness.core.engine import unsupported
from harness.core.errors import UsageError
from harness.core.generation import Generation
from harness.core.request import Sampling
from harness.core.stored import read_json
from harness.engines.driver import Driver
from harness.jobs.sweep.execute import SweepPlan, run_sweep
from harness.jobs.sweep.parameters import make_grid
from harness.results.sweep import Sweep
from tests.broken import altering, raise_
from tests.pairs import TWIN, bundled, driver, planted, scripted, text_only
from tests.toy import Toy, fail, subject_of

CASES = [bundled("dense", max_tokens=32)]


def sweep(params, *drivers, cases=CASES):
    return run_sweep(drivers or [driver()], SweepPlan(make_grid(params), cases)).engines


def test_the_command_needs_only_a_parameter(tmp_path):
    words = f"sweep --param repetition_penalty --model {TWIN} --max-tokens 24 --out".split()
    done = subprocess.run(
        [sys.executable, "-m", "harness", *words, tmp_path], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "No setting works" in done.stdout
    saved = read_json(tmp_path / "sweep.json", Sweep, "sweep")
    assert [case.name for case in saved.cases] == ["clean", "dense"]
    with (tmp_path / "sweep.csv").open(encoding="utf-8-sig") as file:
        assert len(list(csv.DictReader(file))) == 2 * len(saved.axes[0].values)


@pytest.mark.parametrize("name", ["repetition_penalty", "frequency_penalty", "presence_penalty"])
def test_the_engine_changes_just_over_the_computed_threshold(name):
    [effect] = sweep([f"{name}=2"])[0].effects
    found = effect.threshold
    assert effect.outcome == "applied"
    assert found.unchanged_under
    assert found.changed_over
    assert found.under < found.value < found.over < found.value + 0.01


@pytest.mark.parametrize(("window", "counts"), [(45, "true"), (30, "false")])
def test_the_window_and_the_prompts_part_are_measured_from_text_alone(window, counts):
    params = ["repetition_penalty=1.5", f"window={window}", f"penalize_prompt={counts}"]
    [effect] = sweep(params, driver(starter=text_only))[0].effects
    assert (effect.outcome, effect.threshold) == ("applied", None)
    assert (effect.measured_window, effect.prompt_counts) == ((window, window), counts == "true")


@pytest.mark.parametrize(
    ("fault", "param", "outcome"),
    [
        ("dropped-penalty", "repetition_penalty=1.5", "ignored"),
        ("weak-penalty", "repetition_penalty=1.5", "misapplied"),
        ("top-p-ignored", "top_p=0.5", "ignored"),
        ("top-p-ignored", "top_k=2", "applied"),
    ],
)
def test_a_planted_fault_in_a_parameter_is_named(fault, param, outcome):
    assert sweep([param], planted(fault))[0].effects[0].outcome == outcome


@pytest.mark.parametrize("param", ["temperature=0.5", "min_p=0.1", "penalty_window=4,20"])
def test_another_parameter_is_applied_or_ignored_as_in_params(param):
    def outcome(engine):
        setup = subject_of(engine).driver.setup
        page = [Case(name="page", max_tokens=24)]
        return sweep([param], Driver(setup, starter=engine), cases=page)[0].effects[0].outcome

    name = param.partition("=")[0]
    deaf = altering(lambda _, request: request.sampled(**{name: getattr(Sampling(), name)}))
    crashing = altering(
        lambda _, r: raise_(fail("crashed", "boom")) if r.sampling.temperature > 1 else r
    )
    assert (outcome(Toy), outcome(deaf)) == ("applied", "ignored")
    assert outcome(crashing) == ("applied" if name == "penalty_window" else "unknown")


def test_a_value_under_the_threshold_is_too_weak_and_not_ignored():
    [effect] = sweep(["repetition_penalty=1.000001,2"])[0].effects
    assert effect.outcome == "too weak"


def test_a_grid_samples_with_several_seeds_and_decodes_greedily_once():
    [swept] = sweep(["temperature=0,1", "longest_edge=512,1024"])
    assert [len(setting.outputs) for setting in swept.settings] == [1, 1, 3, 3]
    assert swept.settings[1].outputs[0].same_as_control is False
    assert swept.settings[2].cer.low < swept.settings[2].cer.high


def test_engines_side_by_side_are_given_a_penalty_that_means_the_same():
    wide = [bundled("wide", max_tokens=16)]
    engines = sweep(["repetition_penalty=1.3"], driver(), driver("llama-cpp"), cases=wide)
    for swept in engines:
        assert "Every engine is given penalty_window=64 and penalize_prompt=false." in swept.notes
        assert swept.effects[0].measured_window == (64, 64)
        assert swept.effects[0].outcome == "applied"


def test_where_no_common_meaning_exists_a_note_says_so():
    def own_way(request):
        if request.sampling.penalty_window is not None:
            raise unsupported("No window")
        return "text"

    pair = scripted(own_way), scripted(lambda _: "text", "other")
    swept = sweep(["repetition_penalty=2"], *pair, cases=[Case(name="page")])[0]
    assert any("cannot all be given one penalty_window" in note for note in swept.notes)


def test_the_loops_period_is_shown_beside_the_window():
    passage = " ".join(bundled("dense").reference.split()[:100]) + "\n"
    loop = Generation(text=passage * 4, finish_reason="length", completion_tokens=400)
    [effect] = sweep(["repetition_penalty=2"], scripted(lambda _: loop))[0].effects
    assert (effect.outcome, effect.period, effect.window) == ("ignored", 100, 64)
    assert "never sees the last copy" in effect.details[-1]


def test_an_unsupported_value_is_unanswered_and_never_scored():
    [swept] = sweep(["prefill_step=8,64"], scripted(lambda _: "text"))
    assert [(s.verdict, s.cer) for s in swept.settings] == [("unanswered", None)] * 2
    assert swept.recommendation.values is None


def test_the_grid_starts_with_the_control_and_goes_from_mild_to_strong():
    grid = make_grid(["top-k", "repeat_penalty"], ["2,40", "2 1.1"])
    assert [axis.values for axis in grid.axes] == [(0, 40, 2), (1.0, 1.1, 2.0)]
    assert grid.fixed == {"temperature": 0.8}


@pytest.mark.parametrize(
    ("params", "values", "words"),
    [
        (["repetiton_penalty"], [], "Did you mean repetition_penalty"),
        (["top_k"], ["1.5"], "'1.5' is no value for top_k"),
        (["top_p=2"], [], "top_p = 2.0"),
        (["temperature=nan"], [], "temperature = nan"),
        (["temperature="], [], "'' is no value"),
        (["top_k", "top_p"], ["1"], "one for each"),
        (["top_k", "top_k=3"], [], "given twice"),
    ],
)
def test_a_bad_parameter_or_value_is_a_usage_error(params, values, words):
    with pytest.raises(UsageError, match=words):
        make_grid(params, values)


@pytest.mark.weights
def test_the_threshold_is_right_on_the_page_where_the_default_model_loops():
    dense = [bundled("dense", max_tokens=96)]
    [swept] = sweep(["repetition_penalty=1.1"], driver(model="smolvlm-500m"), cases=dense)
    found = swept.effects[0].threshold
    assert swept.settings[0].verdict == "loops"
    assert (found.unchanged_under, found.changed_over) == (True, True)
