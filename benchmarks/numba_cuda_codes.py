"""array_codes.py for Numba on a GPU, rewritten as CUDA kernels that are fused by hand.

Each returns its result and then its arguments, as the original leaves them.
"""

import math
import warnings

import numpy as np
from array_codes import CX, CY, MOVES, OPPOSITE, WEIGHTS
from numba import cuda

vars(np).setdefault("row_stack", np.vstack)  # numba-cuda 0.30 needs it, and NumPy 2.5 has dropped it
warnings.filterwarnings("ignore", "(?s).*under-utilization")  # of the coarsest grids
COLUMNS, ROWS = 32, 8
THREADS = COLUMNS * ROWS
STEPS, BACK = np.array(MOVES), np.array(OPPOSITE)
X_SPEEDS, Y_SPEEDS = CX.copy(), CY.copy()  # constants must be contiguous


def upload(array, device):
    return cuda.to_device(array)


def download(value):
    return value.copy_to_host() if hasattr(value, "copy_to_host") else value


def wait(outputs):
    cuda.synchronize()


def over(kernel, rows, columns):
    """The kernel, with a thread for each point of a plane."""
    return kernel[(-(-columns // COLUMNS), -(-rows // ROWS)), (COLUMNS, ROWS)]


def as_plane(array):
    return array.reshape(array.shape[0], array.size // array.shape[0])


@cuda.jit
def clear(u):
    j, i = cuda.grid(2)
    if i < u.shape[0] and j < u.shape[1]:
        u[i, j] = 0.0


def zeros(shape):
    made = cuda.device_array(shape)
    over(clear, *shape)(made)
    return made


@cuda.jit(device=True)
def add_up(value, totals, place):
    """Adds a value from each of a block's threads to `totals[0, place]`."""
    shared = cuda.shared.array(THREADS, np.float64)
    own = cuda.threadIdx.y * COLUMNS + cuda.threadIdx.x
    shared[own] = value
    half = THREADS // 2
    while half:
        cuda.syncthreads()
        if own < half:
            shared[own] += shared[own + half]
        half //= 2
    if own == 0:
        cuda.atomic.add(totals, (0, place), shared[0])


@cuda.jit
def add_squares(u, first, step, totals):
    j, i = cuda.grid(2)
    j = first + step * j
    add_up(u[i, j] ** 2 if i < u.shape[0] and j < u.shape[1] else 0.0, totals, 0)


def sum_of_squares(u, first=0, step=1):
    totals, plane = zeros((1, 1)), as_plane(u)
    over(add_squares, plane.shape[0], plane.shape[1] // step)(plane, first, step, totals)
    return totals.copy_to_host()[0, 0]


@cuda.jit(device=True)
def around(u, i, j):
    return u[i + 1, j] + u[i - 1, j] + u[i, j + 1] + u[i, j - 1]


@cuda.jit(device=True)
def is_inside(u, i, j):
    return 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1


@cuda.jit(device=True)
def wrapped(index, size):
    return index + size if index < 0 else index - size if index >= size else index


@cuda.jit
def wave_step(before, now, after, speed, wavelet, n):
    j, i = cuda.grid(2)
    if is_inside(now, i, j):
        value = 2.0 * now[i, j] - before[i, j] + speed[i, j] ** 2 * (around(now, i, j) - 4.0 * now[i, j])
        after[i, j] = value + wavelet[n] if i == now.shape[0] // 2 and j == 4 else value


@cuda.jit
def record(u, rows, columns, observed, misfits, n):
    m = cuda.grid(1)
    if m < len(rows):
        misfits[n, m] = u[rows[m], columns[m]] - observed[n, m]


def seismic(speed, wavelet, rows, columns, observed):
    before, now, after = (zeros(speed.shape) for _ in range(3))
    misfits = cuda.device_array(observed.shape)
    advance, listen = over(wave_step, *speed.shape), record[-(-len(rows) // THREADS), THREADS]
    for n in range(len(wavelet)):
        advance(before, now, after, speed, wavelet, n)
        listen(after, rows, columns, observed, misfits, n)
        before, now, after = now, after, before
    return 0.5 * sum_of_squares(misfits), speed, wavelet, rows, columns, observed


@cuda.jit
def start(rhs, r, p, dots):
    j, i = cuda.grid(2)
    value = rhs[i, j] if is_inside(rhs, i, j) else 0.0
    if i < r.shape[0] and j < r.shape[1]:
        r[i, j] = p[i, j] = value
    add_up(value * value, dots, 0)


@cuda.jit
def apply_operator(p, image, dots, n):
    j, i = cuda.grid(2)
    product = 0.0
    if is_inside(p, i, j):
        image[i, j] = value = 4.2 * p[i, j] - around(p, i, j)
        product = p[i, j] * value
    add_up(product, dots, 2 * n + 1)


@cuda.jit
def descend(x, r, p, image, dots, n):
    j, i = cuda.grid(2)
    value = 0.0
    if is_inside(p, i, j):
        alpha = dots[0, 2 * n] / dots[0, 2 * n + 1]
        x[i, j] += alpha * p[i, j]
        r[i, j] = value = r[i, j] - alpha * image[i, j]
    add_up(value * value, dots, 2 * n + 2)


@cuda.jit
def turn(p, r, beta):
    j, i = cuda.grid(2)
    if is_inside(p, i, j):
        p[i, j] = r[i, j] + beta * p[i, j]


def conjugate_gradient(rhs, x):
    r, p, image = (cuda.device_array(x.shape) for _ in range(3))
    dots = zeros((1, 1001))  # r.r and p.Ap, in turn
    over(start, *x.shape)(rhs, r, p, dots)
    old = dots.copy_to_host()[0, 0]
    goal = 1.0e-11 * math.sqrt(old)
    multiply, step, redirect = (over(kernel, *x.shape) for kernel in (apply_operator, descend, turn))
    for n in range(500):
        multiply(p, image, dots, n)
        step(x, r, p, image, dots, n)
        new = dots.copy_to_host()[0, 2 * n + 2]
        if math.sqrt(new) < goal:
            break
        redirect(p, r, new / old)
        old = new
    return sum_of_squares(x), rhs, x


@cuda.jit
def smooth(u, f, out):
    j, i = cuda.grid(2)
    if is_inside(u, i, j):
        out[i, j] = 0.2 * u[i, j] + 0.2 * (around(u, i, j) + f[i, j])
    elif i < u.shape[0] and j < u.shape[1]:
        out[i, j] = u[i, j]


@cuda.jit(device=True)
def residual(u, f, i, j):
    return f[i, j] + around(u, i, j) - 4.0 * u[i, j]


@cuda.jit
def restrict(u, f, e, coarse_f):
    column, row = cuda.grid(2)
    if row < e.shape[0] and column < e.shape[1]:
        e[row, column] = 0.0
    if is_inside(e, row, column):
        i, j = 2 * row, 2 * column
        along_i = residual(u, f, i + 1, j) + residual(u, f, i - 1, j)
        along_j = residual(u, f, i, j + 1) + residual(u, f, i, j - 1)
        coarse_f[row, column] = 2.0 * residual(u, f, i, j) + 0.5 * (along_i + along_j)


@cuda.jit
def prolong(e, u):
    j, i = cuda.grid(2)
    if is_inside(u, i, j):
        south, north, west, east = i // 2, (i + 1) // 2, j // 2, (j + 1) // 2
        u[i, j] += 0.25 * (e[south, west] + e[north, west] + e[south, east] + e[north, east])


def v_cycle(level, *coarser):
    u, f, spare = level
    sweep = over(smooth, *u.shape)
    sweep(u, f, spare)
    sweep(spare, f, u)
    if coarser:
        e, coarse_f, _ = coarser[0]
        over(restrict, *e.shape)(u, f, e, coarse_f)
        v_cycle(*coarser)
        over(prolong, *u.shape)(e, u)
    sweep(u, f, spare)
    sweep(spare, f, u)


def multigrid(f, u):
    levels, size = [(u, f, cuda.device_array(u.shape))], u.shape[0]
    while size > 9:
        size = size // 2 + 1
        levels.append([cuda.device_array((size, size)) for _ in range(3)])
    for _ in range(8):
        v_cycle(*levels)
    return sum_of_squares(u) / u.size, f, u


@cuda.jit
def collide_and_stream(f, solid, out):
    j, i = cuda.grid(2)
    ni, nj = solid.shape
    if i >= ni or j >= nj:
        return
    rho = ux = uy = 0.0
    for q in range(9):
        rho += f[i, j, q]
        ux += f[i, j, q] * X_SPEEDS[q]
        uy += f[i, j, q] * Y_SPEEDS[q]
    ux, uy = ux / rho, uy / rho
    for q in range(9):
        along = 3.0 * (ux * X_SPEEDS[q] + uy * Y_SPEEDS[q])
        balanced = rho * WEIGHTS[q] * (1.0 + along + 0.5 * along**2 - 1.5 * (ux**2 + uy**2))
        value = f[i, j, BACK[q]] if solid[i, j] else f[i, j, q] + 1.2 * (balanced - f[i, j, q])
        out[wrapped(i + STEPS[q, 0], ni), wrapped(j + STEPS[q, 1], nj), q] = value


def lattice_boltzmann(f, solid):
    spare, step = cuda.device_array(f.shape), over(collide_and_stream, *solid.shape)
    for _ in range(10):
        step(f, solid, spare)
        step(spare, solid, f)
    return sum_of_squares(f, first=1, step=9), f, solid


@cuda.jit
def zonal_mean(t, mean, history, n):
    """Also adds up the mean of each level, for step `n` of the history if there is one."""
    k, j = cuda.grid(2)
    ni, nj, nk = t.shape
    if j < nj and k < nk:
        total = 0.0
        for i in range(ni):
            total += t[i, j, k]
        mean[j, k] = total / ni
        if n >= 0:
            cuda.atomic.add(history, (n, k), total / (ni * nj))


@cuda.jit
def integrate(t, mean, pressure):
    j, i = cuda.grid(2)
    if i < t.shape[0] and j < t.shape[1]:
        total = 0.0
        for k in range(t.shape[2]):
            total += t[i, j, k] - mean[j, k]
            pressure[i, j, k] = total


@cuda.jit(device=True)
def flux(t, pressure, west, east, place):
    u = 0.01 * (pressure[west, place] - pressure[east, place])
    return u * (t[west, place] if u > 0.0 else t[east, place])


@cuda.jit
def transport(t, pressure, out):
    place, i = cuda.grid(2)
    ni = t.shape[0]
    if i < ni and place < t.shape[1]:
        inflow = flux(t, pressure, wrapped(i - 1, ni), i, place)
        out[i, place] = t[i, place] + inflow - flux(t, pressure, i, wrapped(i + 1, ni), place)


@cuda.jit
def mix(t, forcing, n, nk, out):
    place, i = cuda.grid(2)
    if i < t.shape[0] and place < t.shape[1]:
        k, value = place % nk, t[i, place]
        if k == nk - 1:
            value += forcing[n]
        elif k > 0:
            value += 0.1 * (t[i, place + 1] - 2.0 * value + t[i, place - 1])
        out[i, place] = value


def overturning(t, forcing, history):
    ni, nj, nk = t.shape
    mean, pressure, moved = (cuda.device_array(shape) for shape in ((nj, nk), t.shape, (ni, nj * nk)))
    flat_t, flat_pressure = as_plane(t), as_plane(pressure)
    over(clear, *history.shape)(history)
    over(zonal_mean, nj, nk)(t, mean, history, -1)
    for n in range(len(history)):
        over(integrate, ni, nj)(t, mean, pressure)
        over(transport, ni, nj * nk)(flat_t, flat_pressure, moved)
        over(mix, ni, nj * nk)(moved, forcing, n, nk, flat_t)
        over(zonal_mean, nj, nk)(t, mean, history, n)
    return sum_of_squares(t) / t.size, t, forcing, history


@cuda.jit
def advect(q, u, v, factor, out):
    j, i = cuda.grid(2)
    ni, nj = q.shape
    if i < ni and j < nj:
        x, y = i - factor * u[i, j], j - factor * v[i, j]
        a, b = x - math.floor(x), y - math.floor(y)
        i0, j0 = int(math.floor(x)) % ni, int(math.floor(y)) % nj  # noqa: RUF046
        i1, j1 = wrapped(i0 + 1, ni), wrapped(j0 + 1, nj)
        south, north = (1 - b) * q[i0, j0] + b * q[i0, j1], (1 - b) * q[i1, j0] + b * q[i1, j1]
        out[i, j] = (1 - a) * south + a * north


def semi_lagrangian(q, u, v):
    spare, step = cuda.device_array(q.shape), over(advect, *q.shape)
    for n in range(0, 20, 2):
        step(q, u, v, math.cos(0.1 * n), spare)
        step(spare, u, v, math.cos(0.1 * (n + 1)), q)
    return sum_of_squares(q), q, u, v
