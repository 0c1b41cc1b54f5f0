"""Runs long tasks in worker processes, so that the page stays responsive and can cancel them.

Cancelling kills the worker, which is safe because every write is atomic. One idle worker is kept
with its imports done. A new worker imports this module first, so it imports no large library.
"""

import multiprocessing
import os
import signal
import sys
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any

from blastwise.errors import BlastwiseError

if TYPE_CHECKING:
    from starlette.responses import Response

type Task = Callable[..., Response]
"""A module-level function that takes a ``progress`` keyword and returns the response to show."""

MAX_CONCURRENT_JOBS = 4
_MAX_FINISHED_JOBS = 30
_BELOW_NORMAL_PRIORITY_CLASS = 0x4000


class _Worker:
    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, child_connection = context.Pipe()
        self.process = context.Process(target=_run_worker, args=(child_connection,), daemon=True)
        self.process.start()
        # With this copy closed, recv() raises EOFError when the worker dies.
        child_connection.close()

    def stop(self) -> None:
        self.process.kill()
        self.process.join()


@dataclass
class Job:
    """A task for the page at ``url``. If it is cancelled, it has no ``response`` or ``error``."""

    url: str
    title: str
    task: Task
    arguments: tuple[Any, ...]
    worker: _Worker
    key: str = field(default_factory=lambda: uuid.uuid4().hex)
    progress: tuple[str, int, int] = ("", 0, 1)
    start_time: float = field(default_factory=time.monotonic)
    finished: threading.Event = field(default_factory=threading.Event)
    response: Response | None = None
    error: BlastwiseError | None = None

    @property
    def is_running(self) -> bool:
        """Whether the job has neither finished nor been cancelled."""
        return not self.finished.is_set()

    @property
    def elapsed_seconds(self) -> int:
        """The time since the job started."""
        return int(time.monotonic() - self.start_time)

    def is_call(self, task: Task, arguments: tuple[Any, ...]) -> bool:
        """Return whether the job calls ``task`` with ``arguments``."""
        return (self.task, self.arguments) == (task, arguments)


class JobManager:
    """The running and recently finished jobs. Each URL has at most one running job."""

    def __init__(self) -> None:
        self._jobs: dict[str, Job] = {}
        self._lock = threading.RLock()
        self._idle_worker: _Worker | None = None
        self._is_closed = False

    def prepare_worker(self) -> None:
        """Start an idle worker if there is none, so that the next job does not wait for imports."""
        with self._lock:
            has_worker = self._idle_worker and self._idle_worker.process.is_alive()
            if not (has_worker or self._is_closed):
                self._idle_worker = _Worker()

    def get_job(self, key: str) -> Job:
        """Return the job with this key."""
        if (job := self._jobs.get(key)) is None:
            raise BlastwiseError(
                "unknown-job", "blastwise was restarted since this began. Start it again."
            )
        return job

    def get_latest_job(self, url: str) -> Job | None:
        """Return the latest job of the page at ``url``."""
        with self._lock:
            return next((job for job in reversed(self._jobs.values()) if job.url == url), None)

    def list_running_jobs(self) -> list[Job]:
        """Return the jobs that are running."""
        with self._lock:
            return [job for job in self._jobs.values() if job.is_running]

    def start_job(self, url: str, title: str, task: Task, *arguments: Any) -> Job:
        """Start a job, cancelling the one that runs for ``url``. An identical one is reused."""
        with self._lock:
            if (previous := self.get_latest_job(url)) and previous.is_running:
                if previous.is_call(task, arguments):
                    return previous
                self.cancel_job(previous.key)
            job = Job(url, title, task, arguments, self._acquire_worker())
            finished_keys = [key for key, other in self._jobs.items() if not other.is_running]
            for key in finished_keys[:-_MAX_FINISHED_JOBS]:
                del self._jobs[key]
            self._jobs[job.key] = job
        threading.Thread(target=self._monitor_job, args=(job,), daemon=True).start()
        return job

    def _acquire_worker(self) -> _Worker:
        if len(self.list_running_jobs()) >= MAX_CONCURRENT_JOBS:
            raise BlastwiseError(
                "too-many-jobs",
                f"{MAX_CONCURRENT_JOBS} long tasks are running. Wait for one, or cancel it.",
            )
        self.prepare_worker()
        if (worker := self._idle_worker) is None:
            raise BlastwiseError("server-stopping", "blastwise is stopping. Start it again.")
        self._idle_worker = None
        return worker

    def cancel_job(self, key: str) -> None:
        """Kill a running job's worker, and wait until it has exited."""
        with self._lock:
            if (job := self._jobs.get(key)) and job.is_running:
                job.worker.stop()
                job.finished.set()
                self.prepare_worker()

    def stop_workers(self) -> None:
        """Kill every worker, and start no more."""
        with self._lock:
            self._is_closed = True
            for job in self.list_running_jobs():
                self.cancel_job(job.key)
            if self._idle_worker:
                self._idle_worker.stop()
            self._idle_worker = None

    def _monitor_job(self, job: Job) -> None:
        """Send the task to the worker, record its progress, and finish the job."""
        try:
            job.worker.connection.send((job.task, job.arguments))
            while isinstance(message := job.worker.connection.recv(), tuple):
                job.progress = message
        except EOFError, OSError:
            message = None
        with self._lock:
            if not job.is_running:
                return
            if message is None:
                job.error = BlastwiseError(
                    "worker-died",
                    "The work stopped unexpectedly, perhaps for lack of memory. Nothing was lost. "
                    "Try again. The window that runs blastwise may say more.",
                )
            elif isinstance(message, BlastwiseError):
                job.error = message
            else:
                job.response = message
            if message is None or self._idle_worker:
                job.worker.stop()
                self.prepare_worker()
            else:
                self._idle_worker = job.worker
            job.finished.set()


def _run_worker(connection: Any) -> None:
    # Ctrl-C reaches every process of the console, and only the server should handle it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_wait_for_parent_exit, daemon=True).start()
    _set_low_priority()
    # These imports run while the worker is idle, so that the first task does not wait for them.
    import blastwise.models.site_effects.fitting  # noqa: F401

    import_module("blastwise.web.app")
    process_tasks(connection)


def process_tasks(connection: Any) -> None:
    """Run tasks until ``connection`` closes. Send progress tuples, then a response or an error."""
    from blastwise.compiled import register_compile_listener

    send_lock = threading.Lock()

    def send_progress(stage: str, done: int, total: int) -> None:
        with send_lock:
            connection.send((stage, done, total))

    while True:
        try:
            task, arguments = connection.recv()
        except EOFError, OSError:
            return
        try:
            with register_compile_listener(send_progress):
                message = task(*arguments, progress=send_progress)
        except BlastwiseError as error:
            # A subclass may have another constructor, and so may not survive pickling.
            message = BlastwiseError(error.code, error.diagnostic, error.field)
        with send_lock:
            connection.send(message)


def _wait_for_parent_exit() -> None:
    """Exit when the server does, even if it is killed and cannot stop its workers."""
    if server := multiprocessing.parent_process():
        server.join()
        os._exit(1)


def _set_low_priority() -> None:
    """Lower this process's priority, because a fit uses every core and would delay the page."""
    if sys.platform == "win32":
        import ctypes

        current_process = ctypes.c_void_p(-1)
        ctypes.windll.kernel32.SetPriorityClass(current_process, _BELOW_NORMAL_PRIORITY_CLASS)
    else:
        os.nice(5)
