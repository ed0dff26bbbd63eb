"""Honest copies of a checkpoint in each format, and the means to damage them."""

import json
import shutil

import gguf
import mlx.core as mx
import numpy as np

from harness.core.cards import find_card
from harness.engines.llama_cpp.files import gguf_files

INDEX = "model.safetensors.index.json"


class Folder:
    def __init__(self, source, path):
        self.path = shutil.copytree(source, path)
        for file in path.iterdir():
            file.chmod(0o644)

    @property
    def card(self):
        return find_card(str(self.path))

    def json(self, name, change):
        content = json.loads((self.path / name).read_text())
        change(content)
        (self.path / name).write_text(json.dumps(content))

    def set(self, name, key, value):
        *tables, last = key.split(".")

        def change(content):
            for table in tables:
                content = content[table]
            content[last] = value

        self.json(name, change)

    def tensors(self, change):
        file = self.path / "model.safetensors"
        tensors, metadata = mx.load(str(file), return_metadata=True)
        mx.eval(tensors)
        change(tensors)
        file.unlink()
        mx.save_safetensors(str(file), tensors, metadata)

    def tensor(self, ending, change):
        """Replace the first tensor whose name ends so; None removes it."""

        def edit(tensors):
            name = named(tensors, ending)
            if (new := change(tensors.pop(name))) is not None:
                tensors[name] = new

        self.tensors(edit)

    def template(self, old, new):
        for file in self.path.glob("chat_template.*"):
            assert old in file.read_text()
            file.write_text(file.read_text().replace(old, new))

    def remove(self, pattern):
        for file in self.path.glob(pattern):
            file.unlink()

    def shard(self):
        tensors, metadata = mx.load(str(self.path / "model.safetensors"), return_metadata=True)
        names = [f"model-0000{n}-of-00002.safetensors" for n in (1, 2)]
        places = {key: names[number % 2] for number, key in enumerate(sorted(tensors))}
        for name in names:
            held = {key: value for key, value in tensors.items() if places[key] == name}
            mx.save_safetensors(str(self.path / name), held, metadata)
        (self.path / "model.safetensors").unlink()
        (self.path / INDEX).write_text(json.dumps({"weight_map": places}))
        return self

    def quantise(self, bits, mode="affine"):
        """Into MLX's layout: its names, channels last, and the text model packed."""
        tensors = {}
        for name, values in mx.load(str(self.path / "model.safetensors")).items():
            name = name.removeprefix("model.").replace("text_model", "language_model")
            if values.ndim == 2 and "language_model" in name:
                parts = mx.quantize(values, group_size=32, bits=bits, mode=mode)
                kinds = (name.replace("weight", kind) for kind in ("weight", "scales", "biases"))
                tensors |= dict(zip(kinds, parts, strict=False))
            else:
                tensors[name] = values.transpose(0, 2, 3, 1) if values.ndim == 4 else values
        mx.eval(tensors)
        (self.path / "model.safetensors").unlink()
        mx.save_safetensors(str(self.path / "model.safetensors"), tensors, {"format": "mlx"})
        self.set("config.json", "quantization", {"bits": bits, "group_size": 32, "mode": mode})
        return self


def named(tensors, ending):
    return min(name for name in tensors if name.endswith(ending))


class Gguf:
    def __init__(self, files, folder):
        folder.mkdir()
        self.model = shutil.copyfile(files[0], folder / "model.gguf")
        self.mmproj = shutil.copyfile(files[1], folder / "mmproj.gguf")

    @classmethod
    def of(cls, model, precision, folder):
        return cls(gguf_files(find_card(model), precision), folder)

    @property
    def card(self):
        return find_card(str(self.model), mmproj=self.mmproj)

    def set(self, key, value):
        reader = gguf.GGUFReader(self.mmproj if key.startswith("clip") else self.model, "r+")
        reader.get_field(key).parts[-1][0] = value
        reader.data.flush()

    def tensor(self, name, change):
        reader = gguf.GGUFReader(self.mmproj if name[0] in "vm" else self.model, "r+")
        [data] = [tensor.data for tensor in reader.tensors if tensor.name == name]
        data[...] = change(np.array(data))
        reader.data.flush()

    def rename(self, old, new):
        """A text of the header, by another of the same length."""
        self.model.write_bytes(self.model.read_bytes().replace(old.encode(), new.encode(), 1))


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-999])
