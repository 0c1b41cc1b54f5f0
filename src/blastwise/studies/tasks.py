"""A study's independent fits: run on threads or a Dask cluster, and checkpointed for resuming.

joblib's Dask backend scatters large arguments to one worker, and loses them if that worker dies.
Here each task carries its data, so the scheduler can reassign it.
"""

import asyncio
import hashlib
import json
import queue
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_json

from blastwise.arrays import Flags
from blastwise.compiled.threads import (
    CancellationToken,
    iter_completed,
    resolve_thread_count,
    set_single_threaded_blas,
)
from blastwise.diagnostics import OptionHint
from blastwise.errors import BlastwiseError
from blastwise.files import PathLike, write_atomically
from blastwise.progress import Progress, ignore_progress
from blastwise.studies.data import StudyData
from blastwise.version import __version__

type TaskResult = dict[str, Any]
type CompletedTasks = Generator[tuple[str, str]]
"""Each task's key and JSON result, in order of completion."""

CONNECT_TIMEOUT_SECONDS = 4
REPLY_TIMEOUT_SECONDS = 120
"""A scheduler does not reply while it first imports blastwise, which is slow on a busy machine."""
WORKER_TIMEOUT_SECONDS = 60
"""How long a cluster may have no workers before the study stops."""
WAITING_STAGE = "Waiting for a worker to join the cluster"
_RESUME_HINT = "Run the same command again to resume."
_LIBRARY_VERSIONS = tuple(version(name) for name in ("numpy", "scipy", "numba"))


@dataclass(frozen=True, eq=False)
class Task:
    """One single-threaded fit: ``function(data, training, progress, **settings)``.

    The result's ``model`` entry is large, and is dropped unless ``keep_model`` is set.
    """

    function: Callable[..., TaskResult]
    training: Flags
    settings: Mapping[str, Any]
    keep_model: bool = False

    def compute_key(self, data: StudyData) -> str:
        """Return a hash of everything that the result depends on."""
        rows = np.packbits(self.training).tobytes().hex()
        call = [self.function.__name__, rows, self.settings, self.keep_model]
        parts = [__version__, _LIBRARY_VERSIONS, data.digest, *call]
        return _compute_sha256(json.dumps(parts, sort_keys=True))

    def compute_result(self, data: StudyData, progress: Progress = ignore_progress) -> str:
        """Return the result as JSON, so that it is identical whether computed or restored."""
        result = self.function(data, self.training, progress, **self.settings)
        if not self.keep_model:
            result.pop("model", None)
        return to_json(result, inf_nan_mode="null", fallback=lambda array: array.tolist()).decode()


@dataclass(frozen=True)
class TaskRunner:
    """Runs the tasks that have no valid checkpoint in ``checkpoint_directory``."""

    data: StudyData
    checkpoint_directory: Path | None
    execute: Callable[[StudyData, Mapping[str, Task]], CompletedTasks]
    progress: Progress

    def run_tasks[Name](self, stage: str, tasks: Mapping[Name, Task]) -> dict[Name, TaskResult]:
        """Return each task's result under the task's name. Identical tasks run once."""
        keys = {name: task.compute_key(self.data) for name, task in tasks.items()}
        tasks_by_key = {keys[name]: task for name, task in tasks.items()}
        results = {
            key: result
            for key in tasks_by_key
            if (result := self._load_checkpoint(key)) is not None
        }
        pending = {key: task for key, task in tasks_by_key.items() if key not in results}
        self.progress(stage, len(results), len(tasks_by_key))
        with closing(self.execute(self.data, pending)) as completed:
            for key, text in completed:
                results[key] = json.loads(text)
                self._save_checkpoint(key, results[key])
                self.progress(stage, len(results), len(tasks_by_key))
        return {name: results[key] for name, key in keys.items()}

    def _save_checkpoint(self, key: str, result: TaskResult) -> None:
        if self.checkpoint_directory is not None:
            checkpoint = {"checksum": _compute_checksum(key, result), "outcome": result}
            write_atomically(self.checkpoint_directory / f"{key[:32]}.json", json.dumps(checkpoint))

    def _load_checkpoint(self, key: str) -> TaskResult | None:
        """Return the saved result, or None if it is absent or corrupt."""
        if self.checkpoint_directory is None:
            return None
        try:
            checkpoint = json.loads((self.checkpoint_directory / f"{key[:32]}.json").read_bytes())
            result = checkpoint["outcome"]
            return result if checkpoint["checksum"] == _compute_checksum(key, result) else None
        except OSError, ValueError, KeyError, TypeError, RecursionError:
            return None


@contextmanager
def open_runner(
    data: StudyData,
    output_directory: PathLike | None,
    n_jobs: int,
    address: str | None,
    progress: Progress,
) -> Iterator[TaskRunner]:
    """Yield a runner that uses ``n_jobs`` local threads, or the Dask scheduler at ``address``."""
    execute = partial(_run_locally, resolve_thread_count(n_jobs))
    checkpoint_directory = None if output_directory is None else Path(output_directory) / "pieces"
    with ExitStack() as stack:
        stack.enter_context(set_single_threaded_blas())
        if address is not None:
            client = stack.enter_context(_connect_client(address))
            execute = partial(_run_on_cluster, client, progress)
        yield TaskRunner(data, checkpoint_directory, execute, progress)


def _run_locally(threads: int, data: StudyData, tasks: Mapping[str, Task]) -> CompletedTasks:
    # The kernels release the GIL, and threads, unlike processes, cannot outlive a killed study.
    token = CancellationToken()

    def run_task(key: str) -> tuple[str, str]:
        return key, tasks[key].compute_result(data, token.raise_if_set)

    with closing(iter_completed(run_task, list(tasks), threads, token.set)) as completed:
        yield from (result for _, result in completed)


def _compute_checksum(key: str, result: TaskResult) -> str:
    return _compute_sha256(key + json.dumps(result))


def _compute_sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


@contextmanager
def _connect_client(address: str) -> Iterator[Any]:
    """Yield a client of the scheduler at ``address``, such as tcp://10.0.0.5:8786."""
    try:
        from distributed import Client
    except ImportError as error:
        raise BlastwiseError(
            "missing-dependency",
            t"{OptionHint('cluster')} needs Dask. In the blastwise folder, run: pip install "
            t'".[cluster]"',
            field="cluster",
        ) from error
    try:
        # Use another thread, because a notebook's own event loop is already running on this one.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(asyncio.run, _check_scheduler(address)).result()
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BlastwiseError(
            "cluster-unreachable",
            t"Cannot reach a Dask scheduler at {address!r}. Give {OptionHint('cluster')} the "
            t"address that `dask scheduler` prints, as tcp://HOST:PORT, or leave it out to use "
            t"this computer.",
            field="cluster",
        ) from error
    try:
        yield client
    finally:
        client.close()


async def _check_scheduler(address: str) -> None:
    """Raise unless a handshake succeeds. ``Client`` hangs on an open non-Dask port."""
    from distributed import Security, comm

    handshake = comm.connect(address, **Security().get_connection_args("client"))
    await (await asyncio.wait_for(handshake, CONNECT_TIMEOUT_SECONDS)).close()


def _run_on_cluster(
    client: Any, progress: Progress, data: StudyData, tasks: Mapping[str, Task]
) -> CompletedTasks:
    completed: queue.SimpleQueue[Any] = queue.SimpleQueue()
    try:
        keys = {
            client.submit(partial(_run_on_worker, task, data, __version__), pure=False): key
            for key, task in tasks.items()
        }
        for future in keys:
            future.add_done_callback(completed.put)
        while keys:
            future = _wait_for_next_future(client, completed, progress)
            yield keys.pop(future), future.result()
    except BlastwiseError:
        raise
    except Exception as error:
        # Dask has many exception types for a lost scheduler, a killed worker or a missing module.
        raise BlastwiseError(
            "cluster-failed",
            f"The cluster failed ({type(error).__name__}: {error}). Check that the scheduler is "
            f"running and that it and every worker have this version of blastwise. {_RESUME_HINT}",
            field="cluster",
        ) from error


def _run_on_worker(task: Task, data: StudyData, expected_version: str) -> str:
    if expected_version != __version__:
        raise BlastwiseError(
            "version-mismatch",
            f"A worker has blastwise {__version__} and this computer {expected_version}. "
            "Install the same version on every machine.",
            field="cluster",
        )
    # The limit is never restored, because the worker's other threads may be running tasks.
    set_single_threaded_blas()
    return task.compute_result(data)


def _wait_for_next_future(
    client: Any, completed: queue.SimpleQueue[Any], progress: Progress
) -> Any:
    """Return the next completed future, or raise if the cluster stays without workers."""
    last_worker_time = time.monotonic()
    while True:
        try:
            return completed.get(timeout=0.5)
        except queue.Empty:
            if client.sync(client.scheduler.ncores, callback_timeout=REPLY_TIMEOUT_SECONDS):
                last_worker_time = time.monotonic()
                continue
        elapsed = int(time.monotonic() - last_worker_time)
        progress(WAITING_STAGE, elapsed, WORKER_TIMEOUT_SECONDS)
        if elapsed >= WORKER_TIMEOUT_SECONDS:
            raise BlastwiseError(
                "no-workers",
                f"The cluster has had no workers for {WORKER_TIMEOUT_SECONDS} s. Start some with "
                f"`dask worker {client.scheduler.address}`. {_RESUME_HINT}",
                field="cluster",
            )
