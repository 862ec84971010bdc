"""Run a job in a new process, which can be killed, and whose tracing disturbs no thread."""

import threading
from collections.abc import Callable
from multiprocessing import get_context
from multiprocessing.connection import Connection
from typing import Any

from mvcn_fast._common.errors import MVCNError, briefly
from mvcn_fast._common.progress import Training, training_listener

Job = Callable[[], dict[str, Any]]


def run_apart(job: Job, cancelled: threading.Event, listener: Callable[[Training], None]) -> dict[str, Any]:
    context = get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    (process := context.Process(target=_send_result, args=(theirs, job))).start()
    theirs.close()
    try:
        while not cancelled.is_set():
            match ours.recv() if ours.poll(0.1) else None:
                case Training() as training:
                    listener(training)
                case dict(result):
                    return result
                case str(problem):
                    raise MVCNError(problem)
        raise MVCNError("it was cancelled")
    except EOFError:
        raise MVCNError("it could not be made") from None
    finally:
        process.kill()
        process.join()
        ours.close()


def _send_result(page: Connection, job: Job) -> None:
    """Send how any training goes, and then what the job returns, or else why it failed."""
    training_listener.set(page.send)
    try:
        page.send(job())
    except Exception as error:
        page.send(str(error) if isinstance(error, MVCNError) else briefly(error))
