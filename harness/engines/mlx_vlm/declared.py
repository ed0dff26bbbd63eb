"""The flags and config keys that mlx-vlm declares, and what each needs beside it to matter."""

import ast
import json
import re
from contextlib import suppress
from functools import partial
from pathlib import Path

from pydantic import JsonValue

from harness.core.declared import Declared
from harness.core.engine import Mode
from harness.engines.environments.environments import Environment
from harness.engines.http.flags import UNKNOWN_FLAG, spelled
from harness.engines.parsers import declared_flags
from harness.engines.spec import Setting

# These reach beyond the one process, serve other jobs, or have modes of their own.
_NOT_TRIED = re.compile(
    r"port|reload|distributed|trust|embedding|log-level|draft-kind|dtype|quantize$|mtp|calibration"
    r"|download|chat$|verbose|modality|task|workflow|guidance|^steps|^num-frames"
)
_KV: dict[str, JsonValue] = {"kv-bits": 4, "kv-group-size": 32, "quantized-kv-start": 0}
_BESIDE: dict[str, dict[str, JsonValue]] = {
    "kv-(key|value)": _KV | {"kv-quant-scheme": "turboquant"},
    "(quantized-)?kv-": _KV,
    "draft-": {"draft": "bad"},
    "thinking-": {"enable-thinking": True},
}
_CHOICES: dict[str, tuple[JsonValue, ...]] = {
    "q-group-size": (32, 64, 128),
    "kv-group-size": (32, 64),
    "kv-bits": (2, 3, 3.5, 4, 6, 8),
}
_SMALLER = 16  # times its default, so that a limit or a cap comes into play
_SHAPING = "ratio|partial|pct|frac|mult|expand|eps|drop|init"  # these set sizes, or change nothing
_SECTIONS = {"ModelConfig": "", "TextConfig": "text_config.", "VisionConfig": "vision_config."}


def flags(found: Environment, programs: tuple[str, ...]) -> dict[str, Setting]:
    settings = {}
    for program in programs:
        for flag, one in declared_flags(found, f"mlx_vlm.{program}").items():
            if _NOT_TRIED.search(name := flag.removeprefix("--")):
                continue
            declared, word = one.replace(choices=_CHOICES.get(name, one.choices)), program
            if program == "convert":
                setting = Setting(declared, partial(_converted, flag), partial(_restored, flag))
            elif program == "generate":
                setting = Setting(declared, partial(_commanded, name), is_command=True)
            else:
                setting, word = Setting(declared, partial(_served, name)), "flag"
            settings[f"{word}-{name.replace('-', '_')}"] = setting
    return settings


def _served(name: str, value: JsonValue) -> Mode:
    beside = next((more for start, more in _BESIDE.items() if re.match(start, name)), {})
    options = beside | {name: value}
    return Mode(options={key: one for key, one in options.items() if one is not None})


def _commanded(name: str, value: JsonValue) -> Mode:
    given = dict(_served(name, value).options)
    draft = {"draft": given.pop("draft")} if "draft" in given else {}
    words: list[JsonValue] = [*spelled({**given}), "--no-verbose"]  # or it prints its speed
    return Mode(options={"call": "command", "flags": words, **draft}, unsupported_if=UNKNOWN_FLAG)


def _converted(flag: str, value: JsonValue, *more: str) -> Mode:
    return Mode(options={"convert": ["-q" if value is None else f"-q {flag} {value}", *more]})


def _restored(flag: str, value: JsonValue) -> Mode:
    return _converted(flag, value, "-d")


def config_keys(folder: Path) -> dict[str, Setting]:
    """Its config classes' switches and amounts, and the words that a key is compared with."""
    source = "\n".join(file.read_text("utf-8", "replace") for file in sorted(folder.glob("*.py")))
    settings = {}
    with suppress(OSError, SyntaxError):  # the checks report a broken checkout
        for kind in ast.parse((folder / "config.py").read_bytes()).body:
            if not (isinstance(kind, ast.ClassDef) and kind.name in _SECTIONS):
                continue
            for field in (one for one in kind.body if isinstance(one, ast.AnnAssign)):
                name, is_switch = ast.unparse(field.target), "bool" in ast.unparse(field.annotation)
                words = dict.fromkeys(re.findall(rf"""\b{name} [=!]= ["']([\w-]+)["']""", source))
                is_read = re.search(rf"\.{name}\b", source)
                key, usual = _SECTIONS[kind.name] + name, getattr(field.value, "value", None)
                if is_read and (is_switch or words) and name != "model_type":
                    declared = Declared(kind="boolean" if is_switch else "string", choices=[*words])
                    settings[f"config-{key}"] = Setting(declared, partial(_configured, key))
                elif is_read and usual and type(usual) is float and not re.search(_SHAPING, name):
                    declared = Declared(kind="number", choices=[usual / _SMALLER])
                    settings[f"amount-{key}"] = Setting(declared, partial(_configured, key))
    return settings


def _configured(key: str, value: JsonValue) -> Mode:
    return Mode(variant=f"{key}={json.dumps(value)}")


def layouts(package: Path) -> dict[str, Setting]:
    """The quantised layouts that its loader names."""
    from harness.checkpoints.layouts import LAYOUTS, ROUNDED

    files = (*package.glob("*.py"), *package.glob("quant*/*.py"))
    source = "\n".join(file.read_text("utf-8", "replace") for file in files)
    named = [name for name in LAYOUTS if name != ROUNDED and f'"{name}"' in source]
    declared, control = Declared(kind="string", choices=named), Mode(form=ROUNDED)
    setting = Setting(declared, lambda name: Mode(form=name), lambda _: control)
    return {"layout-quantization_config": setting}
