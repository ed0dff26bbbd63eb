"""Where units run: here, on several threads, or on a Dask cluster. Results come in any order."""

import contextlib
import itertools
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError
from dataclasses import replace

from harness.core import secrets
from harness.core.errors import UnavailableError, missing_extra
from harness.engines.process import share_cpus
from harness.jobs.run.runner import Runner
from harness.jobs.run.units import Unit
from harness.results.run import Result

Work = list[tuple[int, Unit]]
CONNECT_SECONDS = 30


def run_here(work: Work, jobs: int, new_runner: Callable[[], Runner]) -> Generator[Result]:
    """Threads are enough, since each engine is a process of its own."""
    pending = deque([*work, *[None] * jobs])  # each thread ends at a None
    results: queue.SimpleQueue[Result | BaseException] = queue.SimpleQueue()

    def serve() -> None:
        share_cpus(jobs)
        try:
            with new_runner() as runner:
                for item in iter(pending.popleft, None):
                    results.put(runner.run(*item))
        except BaseException as error:
            results.put(error)

    # Daemons, so that Ctrl-C does not wait for an answer; their engines end with this process.
    threads = [threading.Thread(target=serve, daemon=True) for _ in range(min(jobs, len(work)))]
    for thread in threads:
        thread.start()
    try:
        for _ in work:
            result = results.get()
            if isinstance(result, BaseException):
                raise result
            yield result
    finally:
        pending.clear()
    for thread in threads:
        thread.join()


def run_on_cluster(work: Work, address: str) -> Generator[Result]:
    """A unit whose worker dies is run again, from its start, on another."""
    try:
        import distributed
    except ImportError:
        raise missing_extra("cluster", "--scheduler") from None
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        client.wait_for_workers(1, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise UnavailableError(
            f"No Dask scheduler with a worker answers at {address!r} ({error}). "
            "Start them with 'dask scheduler' and 'dask worker ADDRESS --nthreads 1'."
        ) from error
    with client:
        try:
            client.run(_close_runners, client.id)
        except ImportError as error:
            raise UnavailableError(
                f"A Dask worker cannot import {error.name}. Install vlm-harness on it."
            ) from error
        waiting = iter(work)
        running: set[distributed.Future] = set()
        finished: queue.SimpleQueue[distributed.Future] = queue.SimpleQueue()
        try:
            while True:
                # Submit few at a time, since each unit carries its images.
                room = 2 * max(sum(client.nthreads().values()), 1) - len(running)
                for number, unit in itertools.islice(waiting, max(room, 0)):
                    task = client.submit(
                        _run_unit, client.id, number, _portable(unit), _Secrets(), pure=False
                    )
                    running.add(task)
                    task.add_done_callback(finished.put)
                if not running:
                    break
                try:
                    task = finished.get(timeout=CONNECT_SECONDS)
                except queue.Empty:
                    # Dask itself would wait for ever once the last worker has gone.
                    client.wait_for_workers(1, timeout=CONNECT_SECONDS)
                else:
                    running.remove(task)
                    yield task.result()
        except distributed.KilledWorker as error:
            raise UnavailableError(
                "One unit of work took down every Dask worker that tried it, perhaps for lack of "
                "memory. See the workers' logs, then finish the run with --resume."
            ) from error
        except (CancelledError, OSError) as error:
            raise UnavailableError(
                f"Work on the Dask cluster at {address!r} broke off ({error!r}). "
                "Check that it runs and has a worker, then finish the run with --resume."
            ) from error
        finally:
            if client.status == "running":
                with contextlib.suppress(OSError):
                    client.run(_close_runners, client.id, on_error="ignore")


def _portable(unit: Unit) -> Unit:
    """The unit with its images' bytes inside, since a worker sees none of our files."""
    if unit.case is None:
        return unit
    body = unit.case.body and unit.case.body.in_memory()
    images = [image.in_memory() for image in unit.case.images]
    return replace(unit, case=unit.case.replace(images=images, body=body))


# On a Dask worker: a runner for each client and thread, which outlives the task.
_runners: dict[tuple[str, int], Runner] = {}


class _Secrets:
    """No dictionary, since Dask logs the arguments of a task that fails."""

    def __init__(self) -> None:
        self.values = secrets.known()


def _run_unit(client: str, number: int, unit: Unit, given: _Secrets) -> Result:
    secrets.values.update(given.values)
    return _runners.setdefault((client, threading.get_ident()), Runner()).run(number, unit)


def _close_runners(client: str) -> None:
    for key in [key for key in _runners if key[0] == client]:
        _runners.pop(key).close()
