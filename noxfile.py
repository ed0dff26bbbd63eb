"""The project's jobs. Each installs all that it needs; `nox -l` lists them."""

import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import nox

nox.options.sessions = ["lint", "tests", "regress"]
nox.options.default_venv_backend = "none"

# Packages are installed uncompiled, so with this set each process would compile torch anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

ROOT = Path(__file__).parent.resolve()
PINS = ROOT / "constraints.txt"
Run = Callable[..., None]
JOBS = f"--jobs={min(os.cpu_count() or 1, 4)}"  # each loads a model of its own


def group(name: str) -> tuple[str, ...]:
    return nox.project.dependency_groups(nox.project.load_toml("pyproject.toml"), name)


def environment(session: nox.Session, name: str, *packages: str, extras: str = "") -> Run:
    """Install the project and `packages` once, at the pinned versions, and run programs there.

    Sessions share environments by name, since torch alone takes 5 GB and minutes to unpack.
    """
    folder = ROOT / ".nox" / name
    path = f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"

    def run(program: str, *words: str, **env: str) -> None:
        session.run(folder / "bin" / program, *words, env={"PATH": path, **env})

    project = f".[{extras}]" if extras else "."
    versions = repr([ROOT, PINS.read_text(), (ROOT / "pyproject.toml").read_text()])
    stamp = folder / f"installed-{hashlib.sha256(repr([project, packages]).encode()).hexdigest()}"
    if stamp.exists() and stamp.read_text() == versions:
        return run
    # Leaves out the parts of llama.cpp that its Python package never loads.
    script = ROOT / "harness/engines/llama_cpp/quick_build.cmake"
    lean_build = {"SKBUILD_CMAKE_DEFINE": f"CMAKE_PROJECT_llama.cpp_INCLUDE={script}"}
    pip = (folder / "bin/python", "-m", "pip", "install", "-q", "--no-compile", "-c", PINS)
    if not (folder / "bin/pip").exists():
        session.run_install(sys.executable, "-m", "venv", folder)
    if session.run_install(*pip, "-e", project, *packages, env=lean_build):
        stamp.write_text(versions)
    return run


def without_torch(session: nox.Session, *packages: str, extras: str = "") -> Run:
    return environment(session, "without-torch", *packages, extras=extras)


def with_everything(session: nox.Session) -> Run:
    return environment(session, "everything", *group("test"), extras="all")


def install_chromium(session: nox.Session, run: Run) -> None:
    if os.environ.get("HARNESS_CHROMIUM") or shutil.which("chromium"):
        return
    if Path("/etc/debian_version").exists() and os.geteuid() == 0:
        session.run_install("apt-get", "update", "-qq")
        session.run_install("apt-get", "install", "-qq", "-y", "chromium", silent=True)
    else:
        run("playwright", "install", "chromium")


@nox.session
def regress(session: nox.Session) -> None:
    """The release gate: the matrix in harness.toml, against the committed baseline."""
    run = without_torch(session, extras="llama-cpp")
    run("harness", "run", JOBS, *session.posargs)


@nox.session
def tests(session: nox.Session) -> None:
    """The test suite, on twins. Arguments go to pytest."""
    run = with_everything(session)
    install_chromium(session, run)
    # A thread for each process, since the tests already keep every core busy.
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    parallel = ("-n", "auto", "--maxprocesses", "8", "--dist", "worksteal")
    run("pytest", *(session.posargs or parallel), **threads)


@nox.session
def lint(session: nox.Session) -> None:
    """ruff on everything, strict mypy on the source, and the order of the packages."""
    run = without_torch(session, *group("lint"), "pytest")
    run("ruff", "check", ".")
    run("ruff", "format", "--check", ".")
    run("mypy")
    run("python", "tests/new_part.py")
    run("lint-imports")


@nox.session
def matrix(session: nox.Session) -> None:
    """Every twin on one engine, against transformers. Arguments go to `harness run`."""
    run = with_everything(session)
    is_named = any(word.startswith("--engine=") or word == "--engine" for word in session.posargs)
    engine = () if is_named else ("--engine", "mlx-vlm@0.8.6")
    scenarios = [f"--scenario={name}" for name in ("load", "repeat", "swap", "crosscheck")]
    every = ("--model", "twin:*", "--against", "transformers", "--out", "reports/matrix")
    run("harness", "run", *engine, *every, *scenarios, JOBS, *session.posargs)


@nox.session
def weights(session: nox.Session) -> None:
    """The tests that run real models."""
    run = with_everything(session)
    run("pytest", "-m", "weights", *session.posargs)


@nox.session
def releases(session: nox.Session) -> None:
    """The tests that install other engines' releases."""
    run = with_everything(session)
    run("pytest", "-m", "releases", *session.posargs)


@nox.session
def exhaustive(session: nox.Session) -> None:
    """The other rows of the long tables, of which `tests` runs every fourth."""
    run = with_everything(session)
    run("pytest", "-m", "exhaustive", "-n", "auto", *session.posargs)


@nox.session
def selftest(session: nox.Session) -> None:
    """Plant faults in the bundled stack and see each one caught."""
    run = without_torch(session)
    run("harness", "selftest", *session.posargs)


@nox.session
def alarms(session: nox.Session) -> None:
    """Count the false alarms on healthy servers that think, vary or miscount. Takes a count."""
    run = without_torch(session)
    run("python", "-m", "benchmarks.false_alarms", *session.posargs)


@nox.session
def history(session: nox.Session) -> None:
    """Find known faults in real releases of other engines. Arguments choose rows."""
    run = without_torch(session)
    run("python", "-m", "benchmarks.history", *session.posargs)


@nox.session
def mutants(session: nox.Session) -> None:
    """Count the random faults in mlx-vlm that --base catches, and see harmless edits pass."""
    run = with_everything(session)
    run("python", "-m", "benchmarks.mutants", *session.posargs)


@nox.session
def reach(session: nox.Session) -> None:
    """Measure the share of mlx-vlm's statements that run under judged checks."""
    run = with_everything(session)
    run("python", "-m", "benchmarks.reach", *session.posargs)


@nox.session
def bench(session: nox.Session) -> None:
    """Measure the speed figures, and fail if one misses its target. Arguments choose parts."""
    run = with_everything(session)
    run("python", "-m", "benchmarks.speed", *session.posargs)


@nox.session(venv_backend="venv", reuse_venv=False)
def package(session: nox.Session) -> None:
    """Install from a wheel and a git URL, and work outside the checkout. Takes a model."""
    model = ("--model", *session.posargs) if session.posargs else ()
    twin = ("--model", "twin:qwen3_vl", "--scenario", "load")
    with tempfile.TemporaryDirectory() as scratch:
        session.run("python", "-m", "pip", "wheel", "-q", "--no-deps", "-w", scratch, ".")
        [wheel] = Path(scratch).glob("*.whl")
        clone = f"{scratch}/clone"
        session.run("git", "clone", "-q", ".", clone, external=True)
        # Beside a name, older versions of pip take only a URL that has a host.
        for source in (wheel.as_uri(), ROOT.as_uri().replace("file://", "git+file://localhost")):
            session.run("python", "-m", "pip", "uninstall", "-qy", "vlm-harness")
            session.install("--no-compile", "-c", str(PINS), f"vlm-harness[reference] @ {source}")
            with tempfile.TemporaryDirectory() as empty, session.chdir(empty):
                session.run("harness", "run", JOBS, *model)
                session.run("harness", "sweep", "--param", "repetition_penalty", *model)
                session.run("harness", "run", *twin)
                session.run("harness", "run", "--engine", f"mlx@{clone}", "--base", "HEAD", *twin)
