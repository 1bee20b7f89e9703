"""Times a trip of small loops on a GPU: when the GPU runs the loop, and when Python launches each graph.

python small_loops.py
"""

import time
from unittest import mock

import numpy as np
from measure import array_module, waiter

import stencilgen
from stencilgen.runtime.plans import gpu_loops

BACKEND, TRIPS = "dace:gpu", 400


def neighbours(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]


def wave(speed, now, before, steps):
    for n in range(steps):
        inner = now[1:-1, 1:-1]
        before[1:-1, 1:-1] = (
            2.0 * inner - before[1:-1, 1:-1] + 0.1 * speed[1:-1, 1:-1] * (neighbours(now) - 4.0 * inner)
        )
        before[4:5, 4:5] += 0.001 * n
        speed[0] = before[5]
        now, before = before, now
    return steps


def conjugate_gradients(r, x, p, image, steps):
    old, done = (r * r).sum(), 0
    for _ in range(steps):
        image[1:-1, 1:-1] = 4.001 * p[1:-1, 1:-1] - neighbours(p)
        alpha = old / (p * image).sum()
        x += alpha * p
        r -= alpha * image
        new = (r * r).sum()
        done += 1
        if new < 1e-200:
            break
        p[:] = r + (new / old) * p
        old = new
    return done


def arrays(function, size):
    r = array_module(BACKEND).asarray(np.pad(np.random.default_rng(0).random((size - 2, size - 2)), 1))
    return (r, r.copy(), r.copy()) if function is wave else (r, 0 * r, r.copy(), 0 * r)


def microseconds(compiled, function, size):
    """The least of several calls, since the first ones build, and learn the loop's length."""
    times, wait = [], waiter(BACKEND)
    for _ in range(6):
        arguments = arrays(function, size)
        wait()
        start = time.perf_counter()
        trips = compiled(*arguments, TRIPS)
        wait()
        times.append((time.perf_counter() - start) / trips)
    return 1e6 * min(times)


def main():
    print(f"{'loop':22}{'size':>6}{'GPU':>8}{'Python':>8}")
    for function, size in ((wave, 384), (conjugate_gradients, 768), (conjugate_gradients, 128)):
        compiled = stencilgen.program(function)
        on_gpu = microseconds(compiled, function, size)
        with mock.patch.object(gpu_loops, "_MOST_TRIPS", 0):
            from_python = microseconds(compiled, function, size)
        print(f"{function.__name__:22}{size:6}{on_gpu:8.1f}{from_python:8.1f}", flush=True)


if __name__ == "__main__":
    main()
