"""Runs tasks in worker processes, and outlives the ones that crash or hang."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any

from tests.random_stencils.check import Outcome

_TASKS_PER_WORKER = 200
"""Loaded libraries are never unloaded, so workers are replaced now and then."""


def _serve(function: Callable[[Any], Outcome], connection: Connection) -> None:
    os.setpgrp()  # so that a hung compiler ends with its worker
    try:
        while True:
            connection.send(function(connection.recv()))
    except EOFError:
        pass


class Worker:
    def __init__(self, function: Callable[[Any], Outcome], timeout: float) -> None:
        self.function, self.timeout = function, timeout
        self.process = None

    def submit(self, task: Any) -> None:
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.connection, theirs = context.Pipe()
            self.process = context.Process(target=_serve, args=(self.function, theirs))
            self.process.start()
            theirs.close()
            self.done = 0
        self.task, self.deadline = task, time.monotonic() + self.timeout
        self.connection.send(task)

    def result(self) -> Outcome:
        if not self.connection.poll(max(0, self.deadline - time.monotonic())):
            self.stop()
            return Outcome("failed", f"hang: no result after {self.timeout:g} s")
        try:
            outcome = self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join(5)
            return Outcome("failed", f"crash: the worker ended with status {self.stop()}")
        self.done += 1
        # A fault may have damaged the process, or its GPU context.
        if outcome.status == "failed" or self.done == _TASKS_PER_WORKER:
            self.stop()
        return outcome

    def stop(self) -> int | None:
        process, self.process = self.process, None
        if process is None:
            return None
        try:
            os.killpg(process.pid, signal.SIGKILL)
        except ProcessLookupError:
            process.kill()
        process.join()
        self.connection.close()
        return process.exitcode


def run_all(
    function: Callable[[Any], Outcome], tasks: Iterable[Any], jobs: int, timeout: float
) -> Iterator[tuple[Any, Outcome]]:
    workers, tasks = [Worker(function, timeout) for _ in range(jobs)], iter(tasks)
    idle, busy = list(workers), []
    try:
        while True:
            while idle and (task := next(tasks, None)) is not None:
                busy.append(idle.pop())
                busy[-1].submit(task)
            if not busy:
                return
            ready = wait([worker.connection for worker in busy], timeout=1)
            for worker in [w for w in busy if w.connection in ready or w.deadline < time.monotonic()]:
                busy.remove(worker)
                idle.append(worker)
                yield worker.task, worker.result()
    finally:
        for worker in workers:
            worker.stop()
