"""Six more models in plain NumPy, each in another style. They were written before any was tried as a program.

python measure_codes.py program --module other_array_codes
"""

import numpy as np
from array_codes import Code, smooth_noise


class Basin:
    """Wind-driven shallow water on a C grid, with an island."""

    gravity, depth, drag = 9.81, 100.0, 1.0e-5

    def __init__(self, eta, u, v, wet, dx=1.0e4):
        self.eta, self.u, self.v = eta, u, v
        self.nx, self.ny = eta.shape
        self.dx = dx
        self.dt = 0.4 * dx / np.sqrt(self.gravity * self.depth)
        self.wet = wet
        self.wet_u = np.logical_and(wet[1:, :], wet[:-1, :])
        self.wet_v = np.logical_and(wet[:, 1:], wet[:, :-1])
        y = (np.arange(self.ny) + 0.5) * dx
        self.coriolis = (1.0e-4 + 2.0e-11 * y)[np.newaxis, :]
        self.wind = -1.0e-6 * np.cos(np.pi * y / y[-1])
        self.time = 0.0

    def momentum(self):
        eta, u, v = self.eta, self.u, self.v
        v_at_u = 0.25 * (v[1:, 1:] + v[1:, :-1] + v[:-1, 1:] + v[:-1, :-1])
        du = self.coriolis * v_at_u - self.gravity * np.diff(eta, axis=0) / self.dx + self.wind
        u[1:-1, :] += self.dt * (du - self.drag * u[1:-1, :])
        u[1:-1, :][~self.wet_u] = 0.0
        u_at_v = 0.25 * (u[1:, 1:] + u[1:, :-1] + u[:-1, 1:] + u[:-1, :-1])
        f_at_v = 0.5 * (self.coriolis[:, 1:] + self.coriolis[:, :-1])
        dv = -f_at_v * u_at_v - self.gravity * np.diff(eta, axis=1) / self.dx
        v[:, 1:-1] += self.dt * (dv - self.drag * v[:, 1:-1])
        v[:, 1:-1] *= self.wet_v

    def continuity(self):
        h = self.depth + self.eta
        flux_x, flux_y = np.zeros_like(self.u), np.zeros_like(self.v)
        flux_x[1:-1] = self.u[1:-1] * np.where(self.u[1:-1] > 0, h[:-1], h[1:])
        flux_y[:, 1:-1] = self.v[:, 1:-1] * np.where(self.v[:, 1:-1] > 0, h[:, :-1], h[:, 1:])
        self.eta -= self.dt / self.dx * (np.diff(flux_x, axis=0) + np.diff(flux_y, axis=1))

    def energy(self):
        kinetic = 0.5 * self.depth * (np.sum(self.u**2) + np.sum(self.v**2))
        return kinetic + 0.5 * self.gravity * np.sum(self.eta[self.wet] ** 2)

    def run(self, steps):
        for _ in range(steps):
            self.momentum()
            self.continuity()
            self.time += self.dt


def shallow_water(eta, u, v, wet):
    """A class with methods, staggered grids and a land mask."""
    basin = Basin(eta, u, v, wet)
    basin.run(40)
    return basin.energy()


def shallow_water_arguments(n):
    x, y = np.ogrid[:n, :n]
    wet = np.hypot(x - 0.6 * n, y - 0.4 * n) > 0.1 * n
    return wet * smooth_noise(11, n, n), np.zeros((n + 1, n)), np.zeros((n, n + 1)), wet


def spectral_vorticity(zeta):
    """Two-dimensional turbulence: FFTs, complex arrays, a closure and Runge-Kutta stages."""
    n = zeta.shape[0]
    kx = np.fft.fftfreq(n, 1.0 / n)[:, None]
    ky = np.fft.rfftfreq(n, 1.0 / n)[None, :]
    k2 = kx**2 + ky**2
    inverse_k2 = np.where(k2 > 0, 1.0 / np.maximum(k2, 1.0), 0.0)
    dealias = (np.abs(kx) < n / 3) & (np.abs(ky) < n / 3)
    dt, viscosity = 0.01, 1.0e-4

    def tendency(zeta_hat):
        psi_hat = -inverse_k2 * zeta_hat
        u = np.fft.irfft2(-1j * ky * psi_hat)
        v = np.fft.irfft2(1j * kx * psi_hat)
        advection = u * np.fft.irfft2(1j * kx * zeta_hat) + v * np.fft.irfft2(1j * ky * zeta_hat)
        return -np.fft.rfft2(advection) * dealias

    zeta_hat = np.fft.rfft2(zeta)
    for _ in range(20):
        k_1 = tendency(zeta_hat)
        k_2 = tendency(zeta_hat + dt * k_1)
        k_3 = tendency(zeta_hat + 0.25 * dt * (k_1 + k_2))
        zeta_hat += dt / 6 * (k_1 + k_2 + 4 * k_3)
        zeta_hat *= np.exp(-viscosity * dt * k2)
    zeta[...] = np.fft.irfft2(zeta_hat)
    return 0.5 * np.sum(np.abs(zeta_hat) ** 2 * inverse_k2) / n**4


def plasma(x, v, energies, cells=512, length=4 * np.pi, dt=0.1):
    """The two-stream instability by particles in cells: a deposit, a running sum and an interpolation."""
    dx = length / cells
    charge = length / x.size
    for step in range(energies.size):
        left = (x // dx).astype(np.int64)
        weight = x / dx - left
        left %= cells
        right = np.mod(left + 1, cells)
        density = np.zeros(cells)
        np.add.at(density, left, 1.0 - weight)
        np.add.at(density, right, weight)
        field = np.cumsum(1.0 - density * charge / dx) * dx
        field = 0.5 * (field + np.roll(field, 1))
        field -= np.mean(field)
        v -= dt * (field[left] * (1.0 - weight) + field[right] * weight)
        x += dt * v
        np.mod(x, length, out=x)
        energies[step] = 0.5 * dx * np.dot(field, field)
    return 0.5 * charge * (v @ v) + energies[-1]


def plasma_arguments(n):
    random = np.random.default_rng(12)
    beams = np.where(np.arange(n * n) % 2, 1.0, -1.0)
    return random.uniform(0.0, 4 * np.pi, n * n), beams + 0.1 * random.standard_normal(n * n), np.zeros(40)


CP, GRAVITY, LATENT_HEAT, STEFAN = 1004.0, 9.81, 2.5e6, 5.67e-8


def saturation(T, p):
    e = 611.2 * np.exp(17.67 * (T - 273.15) / (T - 29.65))
    return 0.622 * e / (p - 0.378 * e)


def thomas(a, b, c, d):
    nz = d.shape[0]
    cp, dp, x = np.empty_like(d), np.empty_like(d), np.empty_like(d)
    cp[0] = c[0] / b[0]
    dp[0] = d[0] / b[0]
    for k in range(1, nz):
        m = b[k] - a[k] * cp[k - 1]
        cp[k] = c[k] / m
        dp[k] = (d[k] - a[k] * dp[k - 1]) / m
    x[-1] = dp[-1]
    for k in range(nz - 2, -1, -1):
        x[k] = dp[k] - cp[k] * x[k + 1]
    return x


def grey_columns(T, q, surface, p_half):
    """Column physics as translated from Fortran: levels come first, and every scheme loops over them."""
    nz, ny, nx = T.shape
    dt = 900.0
    dp = p_half[1:] - p_half[:-1]
    p = 0.5 * (p_half[1:] + p_half[:-1])
    rain = np.zeros((ny, nx))
    for _ in range(6):
        # Longwave radiation
        emissivity = -np.expm1(-(1.0e-5 + 4.0e-3 * q) * dp[:, None, None])
        source = emissivity * STEFAN * T**4
        down = np.zeros((nz + 1, ny, nx))
        up = np.zeros((nz + 1, ny, nx))
        for k in range(nz):
            down[k + 1] = down[k] * (1.0 - emissivity[k]) + source[k]
        up[nz] = STEFAN * surface**4
        for k in reversed(range(nz)):
            up[k] = up[k + 1] * (1.0 - emissivity[k]) + source[k]
        net = up - down
        for k in range(nz):
            T[k] += dt * GRAVITY / CP * (net[k + 1] - net[k]) / dp[k]

        # Condensation
        for k in range(nz):
            excess = np.clip(q[k] - saturation(T[k], p[k]), 0.0, None)
            q[k] -= 0.3 * excess
            T[k] += 0.3 * LATENT_HEAT / CP * excess
            rain += 0.3 * excess * dp[k] / GRAVITY

        # Implicit mixing
        mixing = np.zeros((nz + 1, ny, nx))
        mixing[1:-1] = 0.05 + 0.02 * np.tanh(T[1:] - T[:-1])
        q[:] = thomas(-mixing[:-1], 1.0 + mixing[:-1] + mixing[1:], -mixing[1:], q)
    return float(rain.mean())


def grey_columns_arguments(n):
    p_half = np.linspace(1.0e4, 1.0e5, 41)
    noise = np.moveaxis(smooth_noise(13, n, n, 40), 2, 0).copy()
    T = np.linspace(215.0, 295.0, 40)[:, None, None] + 3.0 * noise
    q = 0.9 * saturation(T.mean(axis=(1, 2), keepdims=True), p_half[1:, None, None]) * np.ones_like(T)
    return T, q, T[-1] + 2.0, p_half


GAMMA = 1.4


def primitives(U):
    rho, mx, my, E = U
    u, v = mx / rho, my / rho
    return rho, u, v, (GAMMA - 1) * (E - 0.5 * rho * (u**2 + v**2))


def minmod(a, b):
    return 0.5 * (np.sign(a) + np.sign(b)) * np.minimum(np.abs(a), np.abs(b))


def euler_flux(U):
    rho, u, v, p = primitives(U)
    flux = np.stack([rho * u, rho * u**2 + p, rho * u * v, u * (U[3] + p)])
    return flux, np.abs(u) + np.sqrt(GAMMA * p / rho)


def flux_difference(U):
    padded = np.pad(U, ((0, 0), (2, 2), (0, 0)), mode="wrap")
    jumps = np.diff(padded, axis=1)
    slopes = minmod(jumps[:, :-1], jumps[:, 1:])
    left = (padded[:, 1:-1] + 0.5 * slopes)[:, :-1]
    right = (padded[:, 1:-1] - 0.5 * slopes)[:, 1:]
    (flux_left, speed_left), (flux_right, speed_right) = euler_flux(left), euler_flux(right)
    flux = 0.5 * (flux_left + flux_right) - 0.5 * np.maximum(speed_left, speed_right) * (right - left)
    return flux[:, 1:] - flux[:, :-1]


def turned(U):
    return U[[0, 2, 1, 3]].transpose(0, 2, 1)


def euler(U):
    """Finite volumes: a stacked state, padding, one routine for both directions, and an adaptive step."""
    dx = 1.0 / U.shape[1]
    t, t_end = 0.0, 3.0 * dx
    while t < t_end:
        rho, u, v, p = primitives(U)
        dt = min(0.4 * dx / np.max(np.sqrt(GAMMA * p / rho) + np.hypot(u, v)), t_end - t)
        U -= dt / dx * flux_difference(U)
        U -= dt / dx * turned(flux_difference(turned(U)))
        t += dt
    return U[0].std()


def euler_arguments(n):
    band = np.abs(np.linspace(0.0, 1.0, n) - 0.5) < 0.25
    rho, u, v = np.broadcast_arrays(1.0 + band, band - 0.5, 0.1 * smooth_noise(14, n, n))
    return (np.array([rho, rho * u, rho * v, 2.5 / (GAMMA - 1) + 0.5 * rho * (u**2 + v**2)]),)


def tracer_ensemble(c, psi, observed, spread):
    """A notebook's ensemble of tracers, as (member, z, y, x), with `np.gradient` for every derivative."""
    dz, dy, dx, dt, kappa = 0.5, 1.0, 1.0, 0.1, 0.05
    dpsi_dy, dpsi_dx = np.gradient(psi, dy, dx, axis=(1, 2))
    u, v = -dpsi_dy, dpsi_dx
    decay = np.linspace(0.0, 0.02, len(c)).reshape(-1, 1, 1, 1)
    for i, target in enumerate(observed):
        dc_dz, dc_dy, dc_dx = np.gradient(c, dz, dy, dx, axis=(1, 2, 3))
        diffusion = np.gradient(dc_dx, dx, axis=-1) + np.gradient(dc_dy, dy, axis=-2)
        diffusion += 0.1 * np.gradient(dc_dz, dz, axis=1)
        c += dt * (kappa * diffusion - u * dc_dx - v * dc_dy - decay * c)
        np.maximum(c, 0.0, out=c)
        variance = c[:, 0].var(axis=0, ddof=1)
        c[:, 0] += variance / (variance + 0.1) * (target - c[:, 0])
        spread[i] = np.sqrt(variance.mean())
    return np.linalg.norm(c.mean(axis=0).ravel())


def tracer_ensemble_arguments(n):
    c = 1.0 + np.moveaxis(smooth_noise(15, n, n, 8, 10), (2, 3), (0, 1)).copy()
    psi = np.linspace(2.0, 0.5, 10)[:, None, None] * smooth_noise(16, n, n)
    return c, psi, 1.0 + smooth_noise(17, 12, n, n), np.zeros(12)


CODES = {
    "shallow_water": Code(shallow_water, shallow_water_arguments, 512, on_grid=False),
    "spectral_vorticity": Code(
        spectral_vorticity, lambda n: (smooth_noise(10, n, n),), 384, differentiable=False, on_grid=False
    ),
    "plasma": Code(plasma, plasma_arguments, 512, on_grid=False),
    "grey_columns": Code(grey_columns, grey_columns_arguments, 192, on_grid=False),
    "euler": Code(euler, euler_arguments, 256, on_grid=False),
    "tracer_ensemble": Code(tracer_ensemble, tracer_ensemble_arguments, 128, on_grid=False),
}
