"""The project's jobs. Each installs all that it needs; `nox -l` lists them."""

import hashlib
import os
import shutil
import tempfile
from pathlib import Path

import nox

nox.options.sessions = ["lint", "tests", "regress"]
nox.options.reuse_venv = "yes"
nox.options.default_venv_backend = "venv"

# Packages are installed uncompiled, so with this set each process would compile torch anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

ROOT = Path(__file__).parent.resolve()
PINS = ROOT / "constraints.txt"
JOBS = f"--jobs={min(os.cpu_count() or 1, 4)}"  # each loads a model of its own


def group(name: str) -> tuple[str, ...]:
    return nox.project.dependency_groups(nox.project.load_toml("pyproject.toml"), name)


def install(session: nox.Session, *packages: str, extras: str = "") -> None:
    """Install the project and `packages` at the pinned versions, unless that is already done."""
    project = f".[{extras}]" if extras else "."
    wanted = repr(
        [ROOT, project, packages, PINS.read_text(), (ROOT / "pyproject.toml").read_text()]
    )
    digest = hashlib.sha256(wanted.encode()).hexdigest()
    stamp = Path(session.virtualenv.location, "installed")
    if stamp.exists() and stamp.read_text() == digest:
        return
    # Leaves out the parts of llama.cpp that its Python package never loads.
    script = ROOT / "harness/engines/llama_cpp/quick_build.cmake"
    lean_build = f"CMAKE_PROJECT_llama.cpp_INCLUDE={script}"
    arguments = ("--no-compile", "-c", str(PINS), "-e", project, *packages)
    if session.run_install(
        "python", "-m", "pip", "install", "-q", *arguments, env={"SKBUILD_CMAKE_DEFINE": lean_build}
    ):
        stamp.write_text(digest)


def install_chromium(session: nox.Session) -> None:
    if os.environ.get("HARNESS_CHROMIUM") or shutil.which("chromium"):
        return
    if Path("/etc/debian_version").exists() and os.geteuid() == 0:
        session.run_install("apt-get", "update", "-qq", external=True)
        session.run_install(
            "apt-get", "install", "-qq", "-y", "chromium", external=True, silent=True
        )
    else:
        session.run_install("playwright", "install", "chromium")


def install_everything(session: nox.Session) -> None:
    install(session, *group("test"), extras="all")


@nox.session
def regress(session: nox.Session) -> None:
    """The release gate: the matrix in harness.toml, against the committed baseline."""
    install(session, extras="llama-cpp")
    session.run("harness", "run", JOBS, *session.posargs)


@nox.session
def tests(session: nox.Session) -> None:
    """The test suite, on twins. Arguments go to pytest."""
    install_everything(session)
    install_chromium(session)
    # A thread for each process, since the tests already keep every core busy.
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    parallel = ("-n", "auto", "--maxprocesses", "8", "--dist", "loadfile")
    session.run("pytest", *(session.posargs or parallel), env=threads)


@nox.session
def lint(session: nox.Session) -> None:
    """ruff on everything, strict mypy on the source, and the order of the packages."""
    install(session, *group("lint"), "pytest")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("python", "tests/new_part.py")
    session.run("lint-imports")


@nox.session
def matrix(session: nox.Session) -> None:
    """Every twin on one engine, against transformers. Arguments go to `harness run`."""
    install_everything(session)
    is_named = any(word.startswith("--engine=") or word == "--engine" for word in session.posargs)
    engine = () if is_named else ("--engine", "mlx-vlm@0.8.6")
    scenarios = [f"--scenario={name}" for name in ("load", "repeat", "swap", "crosscheck")]
    every = ("--model", "twin:*", "--against", "transformers", "--out", "reports/matrix")
    session.run("harness", "run", *engine, *every, *scenarios, JOBS, *session.posargs)


@nox.session
def weights(session: nox.Session) -> None:
    """The tests that run real models."""
    install_everything(session)
    session.run("pytest", "-m", "weights", *session.posargs)


@nox.session
def releases(session: nox.Session) -> None:
    """The tests that install other engines' releases."""
    install_everything(session)
    session.run("pytest", "-m", "releases", *session.posargs)


@nox.session
def selftest(session: nox.Session) -> None:
    """Plant faults in the bundled stack and see each one caught."""
    install(session)
    session.run("harness", "selftest", *session.posargs)


@nox.session
def alarms(session: nox.Session) -> None:
    """Count the false alarms on healthy servers that think, vary or miscount. Takes a count."""
    install(session)
    session.run("python", "-m", "benchmarks.false_alarms", *session.posargs)


@nox.session
def history(session: nox.Session) -> None:
    """Find known faults in real releases of other engines. Arguments choose rows."""
    install(session)
    session.run("python", "-m", "benchmarks.history", *session.posargs)


@nox.session
def mutants(session: nox.Session) -> None:
    """Count the random faults in mlx-vlm that --base catches, and see harmless edits pass."""
    install_everything(session)
    session.run("python", "-m", "benchmarks.mutants", *session.posargs)


@nox.session
def bench(session: nox.Session) -> None:
    """Measure the speed figures, and fail if one misses its target. Arguments choose parts."""
    install_everything(session)
    session.run("python", "-m", "benchmarks.speed", *session.posargs)


@nox.session(reuse_venv=False)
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
