import gguf
import mlx.core as mx
import pytest

from harness import load_run
from harness.checkpoints.weights import checkpoint
from harness.core.cards import card_names, find_card
from harness.jobs.audit.execute import audit
from tests.jobs.audit.copies import INDEX, Folder, Gguf, named
from tests.jobs.audit.damages import DAMAGES, UP, mislist

MODEL = "tiny-idefics3"


def folder(tmp_path, model=MODEL):
    return Folder(checkpoint(find_card(model)), tmp_path / "copy")


def not_passed(card, source=None):
    run = audit(card, source and find_card(source), lambda _: None)
    return {check.id: check for check in run.checks if check.status in ("fail", "error")}


@pytest.mark.parametrize("model", [name for name in card_names() if name.startswith("tiny-")])
def test_a_bundled_twin_passes_alone_and_against_itself(model):
    assert not not_passed(find_card(model))
    assert not not_passed(find_card(model), model)


@pytest.mark.parametrize(
    ("bits", "mode"), [(2, "affine"), (4, "affine"), (8, "affine"), (4, "mxfp4"), (8, "mxfp8")]
)
def test_an_honest_mlx_copy_passes(bits, mode, tmp_path):
    copy = folder(tmp_path).quantise(bits, mode).shard()
    assert not not_passed(copy.card)
    assert not not_passed(copy.card, MODEL)


@pytest.mark.parametrize("model", [MODEL, "tiny-llava", "tiny-llava-phi-3"])
@pytest.mark.parametrize("precision", ["f16", "q4_k_m"])
def test_an_honest_gguf_copy_passes(model, precision, tmp_path):
    copy = Gguf.of(model, precision, tmp_path / "copy")
    assert not not_passed(copy.card)
    assert not not_passed(copy.card, model)


@pytest.mark.parametrize("name", DAMAGES)
def test_a_damage_is_found_and_named(name, tmp_path):
    kind, damage, check, words = DAMAGES[name]
    copy = Gguf.of(MODEL, "q8_0", tmp_path / "copy") if kind == "gguf" else folder(tmp_path)
    damage(copy.quantise(4) if kind == "mlx" else copy)
    found = not_passed(copy.card, MODEL if check.startswith("source") else None)
    assert found[f"audit/{check}"].status == "fail"
    assert words in found[f"audit/{check}"].reason


def test_joined_tensors_are_found_by_their_values_and_only_in_one_piece(tmp_path):
    def join(tensors):
        names = [named(tensors, f"layers.1.mlp.{part}_proj.weight") for part in ("gate", "up")]
        tensors[names[0].replace("gate", "gate_up")] = mx.concatenate([*map(tensors.pop, names)])

    copy = folder(tmp_path)
    copy.tensors(join)
    assert not not_passed(copy.card, MODEL)
    copy.tensor("gate_up_proj.weight", lambda values: values[::-1])
    assert not_passed(copy.card, MODEL)["audit/source-tensors"].status == "error"


def test_weights_that_cannot_be_dequantised_are_no_pass(command, tmp_path):
    copy = folder(tmp_path)
    copy.set("config.json", "quantization_config", {"quant_method": "awq"})
    status, said = command("audit", copy.path)
    assert status == 3
    assert "quantised by awq" in said


def test_the_command_gates_and_writes_the_usual_report(command, tmp_path):
    copy = folder(tmp_path).quantise(4)
    assert command("audit", copy.path, "--source", MODEL)[0] == 0
    copy.tensor(f"{UP}.scales", lambda scales: scales * 2)
    status, said = command("audit", copy.path, "--source", MODEL)
    assert status == 1
    assert "4-bit quantisation explains" in said
    assert UP in (tmp_path / "reports/audit/index.html").read_text()
    assert load_run("reports/audit").verdict.outcome == "failed"


def test_a_checkpoints_own_code_is_never_run(tmp_path):
    copy = folder(tmp_path)
    (copy.path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    kinds = ("AutoConfig", "AutoModelForImageTextToText")
    copy.set("config.json", "auto_map", dict.fromkeys(kinds, "own.Own"))
    assert not not_passed(copy.card)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("damage", "check", "words"),
    [
        (lambda c: c.tensor(f"{UP}.weight", lambda v: v.astype(mx.int8)), "values", "type I8"),
        (lambda c: c.tensor(f"{UP}.weight", lambda _: mx.array(1, mx.uint32)), "values", "U32"),
        (lambda c: c.quantise(4).set("config.json", "quantization.mode", "x"), "values", "MLX"),
        (lambda c: c.set("config.json", "text_config.hidden_act", "x"), "tensors", "cannot build"),
    ],
)
def test_what_cannot_be_read_is_not_judged(damage, check, words, tmp_path):
    damage(copy := folder(tmp_path))
    found = not_passed(copy.card)[f"audit/{check}"]
    assert (found.status, words in found.reason) == ("error", True)


def test_a_lost_rope_scaling_is_found(tmp_path):
    source, copy = folder(tmp_path / "source"), folder(tmp_path)
    source.set("config.json", "text_config.rope_scaling", {"rope_type": "linear", "factor": 8.0})
    [table] = not_passed(copy.card, str(source.path))["audit/source-config"].evidence.tables
    assert [row[0].rpartition(".")[2] for row in table.rows] == ["rope_type", "factor"]


def test_an_mlx_copy_may_keep_its_sources_index(tmp_path):
    copy = folder(tmp_path).quantise(4).shard()
    copy.json(INDEX, mislist)
    assert not not_passed(copy.card)


def test_a_gguf_file_may_have_a_name_of_its_own_for_a_splitting_rule(tmp_path):
    copy = Gguf.of(MODEL, "f16", tmp_path / "copy")
    rule = gguf.GGUFReader(copy.model).get_field("tokenizer.ggml.pre").contents()
    copy.rename(rule, "x" * len(rule))
    assert gguf.GGUFReader(copy.model).get_field("tokenizer.ggml.pre").contents() != rule
    assert not not_passed(copy.card, MODEL)


@pytest.mark.releases
@pytest.mark.parametrize("kind", ["qwen2_5_vl", "qwen3_vl", "mistral3", "gemma3", "glm4v"])
def test_what_llama_cpps_own_converter_writes_passes(kind, tmp_path):
    model = f"twin:{kind}"
    copy = Gguf.of(model, "f16", tmp_path / "copy")
    assert not not_passed(copy.card, model)
    damaged = "blk.0.attn_norm.weight" if "gemma" in model else "v.patch_embd.weight"
    copy.tensor(damaged, lambda values: values - 1)
    assert damaged in not_passed(copy.card, model)["audit/source-tensors"].reason
