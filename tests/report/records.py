"""Small runs, sweeps and bisects for the report's tests."""

import base64

from harness.cases.codes import draw_code
from harness.core.cards import Card
from harness.core.check import Check, Evidence, StoredClaim, Table, TokenGap
from harness.core.engine import EngineInfo, Setup
from harness.core.generation import Exchange, Failure, Generation
from harness.core.request import prompt
from harness.jobs.run.gate import gate
from harness.judge.scores import score
from harness.results import run as record
from harness.results import sweep as swept
from harness.results.bisect import Bisection, Revision, Transition, Trial

HOSTILE = (
    "=1+1 </title></style><script>window.ran=1</script><img src=x onerror='window.ran=1'>\"' "
    "\x1b[2J\x1b]0;title\x07\x00\r\u202e [link](x) ![image](x) **bold** `code` | @someone "
    "[red]rich[/red] :smile: $\\frac$ {{ 7 * 7 }} ]]> $(echo x)\n# heading\n::error::x"
)
PAGE = (
    "The harbour opens at six, when the first boats come in with the tide. Crates are weighed on "
    "the quay and sold within the hour. By noon only gulls remain, and a man who hoses the stones."
)
LOOPING = PAGE[:70] + "NOTICE TO ALL SKIPPERS. " * 40
IMAGES = {label: draw_code(label, (96, 64)) for label in "ABC"}
THUMBNAILS = {
    image.digest: "data:image/png;base64," + base64.b64encode(image.read()).decode()
    for image in IMAGES.values()
}


def exchange(image, text, *, process=1, label="", engine="mlx"):
    return Exchange(
        request=prompt(IMAGES[image], "Read it."),
        generation=Generation(text=text, finish_reason="stop", sent={"temp": 0}),
        label=label,
        engine=engine,
        process=process,
    )


def check(name, status="pass", reason="It holds.", *, engine="mlx", model="tiny", **fields):
    scenario = name.partition("/")[0]
    return Check(
        id=name,
        scenario=scenario,
        status=status,
        reason=reason,
        engine=engine,
        model=model,
        **fields,
    )


def swapped(engine="mlx"):
    answers = zip("ABC", ("code a", "code b", "code b"), strict=True)
    history = [
        exchange(image, text, label=f"request {number} (image {image})")
        for number, (image, text) in enumerate(answers, 1)
    ]
    evidence = Evidence(
        exchanges=(exchange("C", "code c", process=2), *history),
        focus=3,
        claims=(StoredClaim(kind="same_text", of=3, other=0),),
        expected="code c",
        actual="code b",
    )
    reason = "Request 3 (image C) was answered with image B's text."
    return check("swap/image-first", "fail", reason, engine=engine, evidence=evidence)


def read(name, text, status="pass"):
    evidence = Evidence(exchanges=(exchange("A", text),), expected=PAGE, actual=text)
    return check(f"ocr/{name}", status, "It was read.", score=score(text, PAGE), evidence=evidence)


def diverged():
    tokens = (
        TokenGap(text="The", kl=1e-7, gap=0),
        TokenGap(text=" quay", kl=0.4, gap=1.5, engine_best=" quay", reference_best=" harbour"),
    )
    evidence = Evidence(exchanges=(exchange("A", "The quay"),), tokens=tokens, stage="decoding")
    return check("crosscheck/wide", "fail", "The engines part.", evidence=evidence)


def run_of(*checks, baseline=None, info=None, **fields):
    tested = [
        record.Tested(setup=Setup(engine=engine, card=Card(name=model)), info=info or EngineInfo())
        for engine, model in dict.fromkeys((one.engine, one.model) for one in checks)
    ]
    run = record.Run(checks=checks, tested=tested, thumbnails=THUMBNAILS, **fields)
    return gate(run, baseline, name=baseline and "baseline.json")


def hostile_check():
    said = exchange("A", HOSTILE, label=HOSTILE, engine=HOSTILE)
    crashed = said.replace(generation=None, failure=Failure(kind="crashed", message=HOSTILE))
    evidence = Evidence(
        exchanges=(said, crashed),
        expected=HOSTILE,
        actual=HOSTILE + " more",
        facts={HOSTILE: HOSTILE},
        tables=(Table(title=HOSTILE, columns=(HOSTILE,), rows=((HOSTILE,),)),),
        tokens=(TokenGap(text=HOSTILE, kl=1, engine_best=HOSTILE, reference_best=HOSTILE),),
        stage=HOSTILE,
        log=HOSTILE,
    )
    return check(
        f"ocr/{HOSTILE}",
        "fail",
        HOSTILE,
        engine=HOSTILE,
        model=HOSTILE,
        score=score(HOSTILE, PAGE),
        evidence=evidence,
    )


def hostile_run():
    info = EngineInfo(restartable=False, versions={HOSTILE: HOSTILE}, notes=(HOSTILE,))
    run = run_of(hostile_check(), check("load/call"), info=info, command=("harness", HOSTILE))
    return run.replace(thumbnails=dict.fromkeys(THUMBNAILS, "missing.png"))


def setting(values, text, verdict, *, case="page", false_cure=False):
    scored = score(text, PAGE)
    output = swept.Output(
        case=case,
        verdict=verdict,
        false_cure=false_cure,
        text=text,
        score=scored,
        finish_reason="length" if scored.loop else "stop",
    )
    figures = {
        name: swept.Spread(mean=value, low=value, high=value)
        for name in ("cer", "wer", "repeats", "length")
        for value in [getattr(scored, name)]
    }
    return swept.Setting(
        values=values, verdict=verdict, false_cure=false_cure, outputs=(output,), **figures
    )


def sweep_of(*, grid=False, name="page", engines=("mlx",), clean=PAGE):
    axes = [swept.Axis(name="repetition_penalty", values=(1.0, 1.2, 2.0))]
    rests = [{"penalty_window": 20}, {"penalty_window": 64}] if grid else [{}]
    if grid:
        axes.append(swept.Axis(name="penalty_window", values=(20, 64)))
    answers = {1.0: (LOOPING, "loops"), 1.2: (clean, "clean"), 2.0: (PAGE[:70], "truncated")}
    settings = [
        setting({"repetition_penalty": value} | rest, *answer, case=name, false_cure=value == 2.0)
        for value, answer in answers.items()
        for rest in rests
    ]
    advice = swept.Recommendation(values=settings[len(rests)].values, reason="1.2 ends the loop.")
    effect = swept.Effect(parameter=axes[0].name, case=name, outcome="applied", reason="It acts.")
    return swept.Sweep(
        model="tiny",
        axes=axes,
        cases=(swept.SweptCase(name=name, reference=PAGE),),
        engines=[
            swept.EngineSweep(
                engine=engine, settings=settings, recommendation=advice, effects=(effect,)
            )
            for engine in engines
        ],
    )


def bisection_of(title="Cache image features"):
    revisions = [Revision(id=f"0.{n}", name=f"0.{n}", title=title) for n in range(1, 7)]
    failed = swapped()
    right = exchange("C", "code c", label=failed.evidence.exchanges[3].label)
    passed = check(failed.id, evidence=Evidence(exchanges=(right,)))
    good = [Trial(revision=revisions[n], side="good", reason="Fine.", check=passed) for n in (0, 3)]
    skipped = Trial(revision=revisions[4], side="skip", reason="It does not build.", log=title)
    bad = Trial(revision=revisions[5], side="bad", reason=failed.reason, check=failed)
    return Bisection(
        setup=Setup(engine="mlx-vlm", card=Card(name="tiny")),
        over="mlx-vlm releases",
        check=failed.id,
        revisions=revisions,
        trials=(*good, skipped, bad),
        transitions=(Transition(kind="broke", before=good[1], after=bad, suspects=revisions[4:]),),
        outcome="range",
        headline="It broke in 0.5 or 0.6.",
        thumbnails=THUMBNAILS,
    )
