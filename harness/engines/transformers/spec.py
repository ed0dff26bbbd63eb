"""The `transformers` engine: the authority on what an architecture computes."""

from dataclasses import replace
from typing import Literal

from harness.checkpoints.weights import checkpoint, sees
from harness.core.checkpoint import Checkpoint, require_memory
from harness.core.engine import Mode, Setup
from harness.core.vendor import vendor_loader, vendor_release
from harness.engines.environments.environments import Package, environment, installed_version
from harness.engines.spec import Options, Spec, WorkerRecipe, read_options

PACKAGE = Package("transformers", cost="about 0.2 GB, and under a minute")
_WORKER = "harness.engines.transformers.worker:Worker"


class _Options(Options):
    dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    device: str = "cpu"
    attn_implementation: str | None = None
    image_backend: Literal["pil", "torchvision"] | None = None
    frames: bool = False  # a request's images are one video


def _recipe(setup: Setup) -> WorkerRecipe:
    settings = read_options(setup, _Options).model_dump(exclude={"exact"})
    settings["trust_remote_code"] = setup.card.trust_remote_code
    settings["sees"] = sees(setup.card)
    # The two backends resize a little differently, and the default depends on what else is
    # installed. An exact run must not.
    if setup.exact:
        settings["image_backend"] = settings["image_backend"] or "pil"
    files = {"weights": checkpoint(setup.card)}
    require_memory(files["weights"], settings["dtype"])
    config = Checkpoint(files["weights"]).config
    loader = settings["vendor_loader"] = setup.card.trust_remote_code and vendor_loader(config)
    # A vendor's code uses transformers' internals, which change with every release.
    named = (*setup.pins, *setup.packages)
    is_chosen = setup.version or any(one.startswith(PACKAGE.name) for one in named)
    release = vendor_release(config) if loader and not is_chosen else None
    if release and release != installed_version(PACKAGE.name):
        setup = setup.replace(packages=(*setup.packages, f"{PACKAGE.name}=={release}"))
    found = environment(PACKAGE, setup, torch=True)
    found = replace(found, preload=(_WORKER,))
    return WorkerRecipe(_WORKER, settings, files=files, environment=found)


ENGINES = [
    Spec(
        "transformers",
        _recipe,
        PACKAGE,
        extra="reference",
        needs="torch",
        not_generation=(
            *("benchmark*", "docker", "i18n", "notebooks", "scripts", "templates", "utils"),
            *("src/transformers/train*", "src/transformers/optimization.py"),
        ),
        modes={
            "frames": Mode(options={"frames": True}),
            **{name: Mode(options={"dtype": name}) for name in ("float16", "bfloat16")},
        },
        lacks_model="Unrecognized configuration class|does not recognize this architecture",
    )
]
