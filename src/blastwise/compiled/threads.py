"""Thread pools for independent tasks. The kernels release the GIL, so threads run in parallel."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, closing
from functools import cache
from threading import Event

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from blastwise.diagnostics import OptionHint
from blastwise.errors import BlastwiseError

_get_core_count = cache(cpu_count)
_get_threadpool_controller = cache(ThreadpoolController)


class CancellationToken(Event):
    """An event that stops a running task at its next progress report."""

    def raise_if_set(self, stage: str, done: int, total: int) -> None:
        """Raise ``CancelledError`` if the event is set. Pass this as a progress callback."""
        if self.is_set():
            raise CancelledError


def resolve_thread_count(n_jobs: int | None) -> int:
    """Return the thread count for scikit-learn's ``n_jobs`` (-1 is all), at most the cores."""
    if n_jobs == 0:
        raise BlastwiseError(
            "invalid-option",
            t"{OptionHint('n_jobs')} must be a number of cores, or -1 for all; got 0.",
            field="jobs",
        )
    jobs = n_jobs or 1
    return max(1, min(_get_core_count(), jobs if jobs > 0 else _get_core_count() + 1 + jobs))


def set_single_threaded_blas() -> AbstractContextManager[object]:
    """Limit BLAS to one thread, until the returned context manager exits.

    The matrices are small, so BLAS threads would only contend with ours and vary the rounding.
    """
    return _get_threadpool_controller().limit(limits=1, user_api="blas")


def iter_completed[Task, Result](
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    n_jobs: int | None,
    cancel: Callable[[], None] = lambda: None,
) -> Generator[tuple[int, Result]]:
    """Yield the index and the result of each task, in order of completion.

    The calling thread only waits, so it can receive Ctrl-C. ``cancel`` is called on exit, also
    after an interruption or an error, and must make the running tasks return.
    """
    pool = ThreadPoolExecutor(resolve_thread_count(n_jobs))
    try:
        pending = {pool.submit(function, task): index for index, task in enumerate(tasks)}
        while pending:
            # Windows delivers no signal during a wait without a timeout.
            for future in wait(pending, 0.1, FIRST_COMPLETED).done:
                yield pending.pop(future), future.result()
    finally:
        cancel()
        pool.shutdown(cancel_futures=True)


def run_in_threads[Task, Result](
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    n_jobs: int | None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
    cancel: Callable[[], None] = lambda: None,
) -> list[Result]:
    """Return ``function(task)`` for each task, in order. See ``iter_completed``."""
    results = {}
    with closing(iter_completed(function, tasks, n_jobs, cancel)) as completed:
        for index, result in completed:
            results[index] = result
            on_progress(len(results), len(tasks))
    return [results[index] for index in range(len(tasks))]
