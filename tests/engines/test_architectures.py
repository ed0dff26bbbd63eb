from harness.engines.registry import find_setup, find_spec


def test_every_folder_that_generates_text_is_listed_with_the_types_that_it_loads(tmp_path):
    for name in ("..", "smolvlm", "llama", "broken", "qwen3_embedding"):
        (folder := tmp_path / "mlx_vlm/models" / name).mkdir(parents=True, exist_ok=True)
        (folder / "__init__.py").write_text("(" * (name == "broken"))
    (tmp_path / "mlx_vlm/utils.py").write_text("MODEL_REMAPPING = {'mistral': 'llama'}")
    setup = find_setup(f"mlx-vlm@{tmp_path}", "tiny-llava")
    assert find_spec(setup).architectures(setup) == {
        "broken": ["broken"],
        "llama": ["llama", "mistral"],
        "smolvlm": ["smolvlm"],
    }
