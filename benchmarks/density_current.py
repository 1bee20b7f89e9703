# ruff: noqa: F821, F841, SIM117
"""The cold-bubble density current of Straka et al. (1993, Int. J. Numer. Methods Fluids 17, 1-22).

Dry compressible flow on a C grid, with velocity and the departures of potential temperature and
Exner pressure from a neutral atmosphere as variables. Three Runge-Kutta stages carry fifth-order
upwind advection and diffusion; sound is sub-stepped, implicitly in the vertical. Free-slip walls
close I and K, and J is periodic. Cells are cubes; the published domain has ni = 4 nk.
"""

from dataclasses import dataclass

import numpy as np
from dsl import gtscript, storage

F3 = gtscript.Field[np.float64]
FK = gtscript.Field[gtscript.K, np.float64]
HALO = 3
BENCH_SHAPE = (256, 192, 64)
GRAVITY, CP, RD, THETA0 = 9.81, 1004.0, 287.0, 300.0

# The 25 m reference run at 900 s (Tables IV and V, as quoted by other models' test suites; the
# paper itself was not consulted), each with the tolerance allowed on a 200 m grid.
REFERENCE = {
    "front": (15537.44, 250.0),
    "theta_min": (-9.77, 1.2),  # unlimited fifth-order advection undershoots by 1 K at 200 m
    "theta_max": (0.0, 0.25),
    "u_min": (-15.19, 1.0),
    "u_max": (36.46, 2.0),
    "w_min": (-15.95, 1.2),
    "w_max": (12.93, 1.0),
}


@dataclass(frozen=True)
class Config:
    height: float = 6400.0
    viscosity: float = 75.0
    seconds_per_metre: float = 0.01  # time step over grid spacing
    sound_steps: int = 6  # per time step; a multiple of 6
    implicit_weight: float = 0.6
    sound_damping: float = 0.1
    round_bubble: bool = False  # False: uniform along J, as published


@gtscript.function
def upwind3(c, m2, m1, p0, p1):
    return (c * (7.0 * (m1 + p0) - m2 - p1) + abs(c) * (p1 - m2 - 3.0 * (p0 - m1))) / 12.0


@gtscript.function
def upwind5(c, m3, m2, m1, p0, p1, p2):
    centred = 37.0 * (m1 + p0) - 8.0 * (m2 + p1) + m3 + p2
    damping = 10.0 * (p0 - m1) - 5.0 * (p1 - m2) + p2 - m3
    return (c * centred - abs(c) * damping) / 60.0


def transport(q: F3, u: F3, v: F3, w: F3, tend: F3, rdx: float):
    """Advection and diffusion of q, which sits half a cell below the centre along (SI, SJ, SK)."""
    from __externals__ import NU, SI, SJ, SK

    with computation(PARALLEL):
        with interval(0, 1):
            cz = 0.0
            fz = 0.0
        with interval(1, None):
            cz = 0.5 * (w + w[-SI, -SJ, -SK])
            fz = -NU * rdx * (q - q[0, 0, -1])
    with computation(PARALLEL):
        with interval(1, 2):
            fz += 0.5 * cz * (q[0, 0, -1] + q)
        with interval(2, 3):
            fz += upwind3(cz, q[0, 0, -2], q[0, 0, -1], q, q[0, 0, 1])
        with interval(3, -2):
            fz += upwind5(cz, q[0, 0, -3], q[0, 0, -2], q[0, 0, -1], q, q[0, 0, 1], q[0, 0, 2])
        with interval(-2, -1):
            fz += upwind3(cz, q[0, 0, -2], q[0, 0, -1], q, q[0, 0, 1])
        with interval(-1, None):
            fz += 0.5 * cz * (q[0, 0, -1] + q)
    with computation(PARALLEL):
        with interval(0, -1):
            vertical = fz[0, 0, 1] - fz - q * (cz[0, 0, 1] - cz)
        with interval(-1, None):
            vertical = q * cz - fz
    with computation(PARALLEL), interval(SK, None):
        cx = 0.5 * (u + u[-SI, -SJ, -SK])
        cy = 0.5 * (v + v[-SI, -SJ, -SK])
        fx = upwind5(cx, q[-3, 0, 0], q[-2, 0, 0], q[-1, 0, 0], q, q[1, 0, 0], q[2, 0, 0])
        fy = upwind5(cy, q[0, -3, 0], q[0, -2, 0], q[0, -1, 0], q, q[0, 1, 0], q[0, 2, 0])
        along_x = fx[1, 0, 0] - fx - q * (cx[1, 0, 0] - cx)
        along_y = fy[0, 1, 0] - fy - q * (cy[0, 1, 0] - cy)
        curvature = q[1, 0, 0] + q[-1, 0, 0] + q[0, 1, 0] + q[0, -1, 0] - 4.0 * q
        tend = rdx * (NU * rdx * curvature - along_x - along_y - vertical)


def slow_forcing(u: F3, v: F3, w: F3, theta: F3, exner: F3, w_tend: F3, exner_tend: F3, rdx: float):
    """Buoyancy, and the part of compression that the sound steps leave out."""
    with computation(PARALLEL), interval(...):
        divergence = rdx * (u[1, 0, 0] - u + v[0, 1, 0] - v + w[0, 0, 1] - w)
        exner_tend -= RD / (CP - RD) * exner * divergence
    with computation(PARALLEL), interval(1, None):
        w_tend += 0.5 * GRAVITY / THETA0 * (theta + theta[0, 0, -1])


def sound_horizontal(u: F3, v: F3, u_tend: F3, v_tend: F3, theta: F3, exner: F3, rdx: float, dtau: float):
    with computation(PARALLEL), interval(...):
        theta_u = THETA0 + 0.5 * (theta + theta[-1, 0, 0])
        theta_v = THETA0 + 0.5 * (theta + theta[0, -1, 0])
        u += dtau * (u_tend - CP * rdx * theta_u * (exner - exner[-1, 0, 0]))
        v += dtau * (v_tend - CP * rdx * theta_v * (exner - exner[0, -1, 0]))
        with horizontal(region[I[0], :]):
            u = 0.0


def sound_vertical(
    u: F3,
    v: F3,
    w: F3,
    theta: F3,
    exner: F3,
    exner_ahead: F3,
    w_tend: F3,
    exner_tend: F3,
    rho: FK,
    rho_face: FK,
    stiffness: FK,
    rdx: float,
    dtau: float,
):
    """Advances w and pressure together: one tridiagonal solve per column, w = 0 at both ends."""
    from __externals__ import DAMPING, NEW

    with computation(PARALLEL), interval(...):
        outflow = rho * (u[1, 0, 0] - u + v[0, 1, 0] - v)
        outflow += (1.0 - NEW) * (rho_face[1] * w[0, 0, 1] - rho_face * w)
        guess = exner + dtau * (exner_tend - rdx * stiffness * outflow)
        blend = NEW * guess + (1.0 - NEW) * exner
    with computation(PARALLEL), interval(1, None):
        push = dtau * rdx * CP * (THETA0 + 0.5 * (theta + theta[0, 0, -1]))
        coupling = NEW * NEW * dtau * rdx * push
        below = -coupling * stiffness[-1] * rho_face[-1]
        above = -coupling * stiffness * rho_face[1]
        centre = 1.0 + coupling * (stiffness + stiffness[-1]) * rho_face
        forced = w + dtau * w_tend - push * (blend - blend[0, 0, -1])
    with computation(FORWARD):
        with interval(0, 1):
            upper = 0.0
            rhs = 0.0
        with interval(1, None):
            pivot = 1.0 / (centre - below * upper[0, 0, -1])
            upper = above * pivot
            rhs = (forced - below * rhs[0, 0, -1]) * pivot
    with computation(BACKWARD), interval(1, None):
        w = rhs - upper * w[0, 0, 1]
    with computation(PARALLEL), interval(...):
        solved = guess - NEW * dtau * rdx * stiffness * (rho_face[1] * w[0, 0, 1] - rho_face * w)
        exner_ahead = solved + DAMPING * (solved - exner)
        exner = solved


def advance(start: F3, tend: F3, out: F3, dt: float):
    with computation(PARALLEL), interval(...):
        out = start + dt * tend


def reverse_beyond_walls(u: F3):
    """Runs over the halo too: turns the mirror image of u into its negative."""
    with computation(PARALLEL), interval(...):
        with horizontal(region[: I[0] + HALO, :], region[I[-1] - HALO + 2 :, :]):
            u = -u


@dataclass
class State:
    u: np.ndarray
    v: np.ndarray
    w: np.ndarray
    theta: np.ndarray
    exner: np.ndarray


class Model:
    def __init__(self, backend, shape, config=None):
        config = config or Config()
        self.backend, self.shape, self.config = backend, shape, config
        ni, nj, nk = shape
        self.spacing = config.height / nk
        self.dt = self.spacing * config.seconds_per_metre
        self.rdx, self.dtau = 1.0 / self.spacing, self.dt / config.sound_steps
        self.now, self.work, self.tend = (State(*(self._field() for _ in range(5))) for _ in range(3))
        self.exner_ahead = self._field()
        self._set_initial_state()

        self.transport_u = self._build(transport, SI=1)
        self.transport_v = self._build(transport, SJ=1)
        self.transport_w = self._build(transport, SK=1, domain=(ni, nj, nk + 1))
        self.transport_theta = self._build(transport)
        self.transport_exner = self._build(transport, NU=0.0)
        self.slow_forcing = self._build(slow_forcing)
        self.sound_horizontal = self._build(sound_horizontal)
        self.sound_vertical = self._build(sound_vertical)
        self.advance = self._build(advance)
        self.reverse_beyond_walls = self._build(
            reverse_beyond_walls, origin=(0, 0, 0), domain=(ni + 2 * HALO, nj + 2 * HALO, nk)
        )
        self._fill_halos(self.now)

    def _field(self, values=0.0):
        ni, nj, nk = self.shape
        values = np.broadcast_to(values, (ni + 2 * HALO, nj + 2 * HALO, nk + 1))
        return storage.from_array(values, np.float64, backend=self.backend, aligned_index=(HALO, HALO, 0))

    def _profile(self, values):
        return storage.from_array(
            values, np.float64, backend=self.backend, aligned_index=(0,), dimensions=["K"]
        )

    def _build(self, definition, origin=(HALO, HALO, 0), domain=None, **overrides):
        config = self.config
        externals = {
            "NU": config.viscosity,
            "NEW": config.implicit_weight,
            "DAMPING": config.sound_damping,
            "SI": 0,
            "SJ": 0,
            "SK": 0,
        }
        stencil = gtscript.stencil(
            backend=self.backend, definition=definition, externals=externals | overrides
        )
        origins = {
            name: origin if len(info.axes) == 3 else origin[2:] for name, info in stencil.field_info.items()
        }
        return stencil.freeze(origin=origins, domain=domain or self.shape)

    def _set_initial_state(self):
        ni, nj, nk = self.shape
        x = (np.arange(-HALO, ni + HALO) + 0.5)[:, None, None] * self.spacing
        y = (np.arange(-HALO, nj + HALO) + 0.5 - nj / 2)[None, :, None] * self.spacing
        z = (np.arange(nk + 1) + 0.5) * self.spacing
        exner, exner_face = (1.0 - GRAVITY * h / (CP * THETA0) for h in (z, z - 0.5 * self.spacing))
        rho, rho_face = (1.0e5 / (RD * THETA0) * p ** (CP / RD - 1.0) for p in (exner, exner_face))
        self.rho, self.rho_face = self._profile(rho), self._profile(rho_face)
        self.stiffness = self._profile(RD / (CP - RD) * exner / rho)
        reach = np.hypot(x, y) if self.config.round_bubble else x
        radius = np.minimum(np.hypot(reach / 4000.0, (z - 3000.0) / 2000.0), 1.0)
        self.now.theta = self._field(-7.5 * (1.0 + np.cos(np.pi * radius)) / exner)

    def _wrap_j(self, q):
        if self.shape[1] == 1:  # a vertical slab
            q[:, :HALO] = q[:, HALO : HALO + 1]
            q[:, -HALO:] = q[:, HALO : HALO + 1]
        else:
            q[:, :HALO] = q[:, -2 * HALO : -HALO]
            q[:, -HALO:] = q[:, HALO : 2 * HALO]

    def _fill_halos(self, s):
        for q in (s.v, s.w, s.theta, s.exner):
            q[:HALO] = q[2 * HALO - 1 : HALO - 1 : -1]
            q[-HALO:] = q[-HALO - 1 : -2 * HALO - 1 : -1]
            self._wrap_j(q)
        s.u[:HALO] = s.u[2 * HALO : HALO : -1]  # the walls are the faces HALO and -HALO
        s.u[1 - HALO :] = s.u[-HALO - 1 : -2 * HALO : -1]
        self._wrap_j(s.u)
        self.reverse_beyond_walls(u=s.u)

    def _slow_tendencies(self, s):
        tend, flow = self.tend, {"u": s.u, "v": s.v, "w": s.w, "rdx": self.rdx}
        self.transport_u(q=s.u, tend=tend.u, **flow)
        self.transport_v(q=s.v, tend=tend.v, **flow)
        self.transport_w(q=s.w, tend=tend.w, **flow)
        self.transport_theta(q=s.theta, tend=tend.theta, **flow)
        self.transport_exner(q=s.exner, tend=tend.exner, **flow)
        self.slow_forcing(theta=s.theta, exner=s.exner, w_tend=tend.w, exner_tend=tend.exner, **flow)

    def _sound_steps(self, count, theta):
        s, tend = self.work, self.tend
        for name in ("u", "v", "w", "exner"):
            getattr(s, name)[...] = getattr(self.now, name)
        for n in range(count):
            if n == 0:
                exner = s.exner
            else:  # pressure extrapolated in time damps divergence
                exner = self.exner_ahead
                exner[:, HALO - 1] = exner[:, -HALO - 1]
            self.sound_horizontal(
                u=s.u,
                v=s.v,
                u_tend=tend.u,
                v_tend=tend.v,
                theta=theta,
                exner=exner,
                rdx=self.rdx,
                dtau=self.dtau,
            )
            s.v[:, -HALO] = s.v[:, HALO]
            self.sound_vertical(
                u=s.u,
                v=s.v,
                w=s.w,
                theta=theta,
                exner=s.exner,
                exner_ahead=self.exner_ahead,
                w_tend=tend.w,
                exner_tend=tend.exner,
                rdx=self.rdx,
                dtau=self.dtau,
                rho=self.rho,
                rho_face=self.rho_face,
                stiffness=self.stiffness,
            )

    def step(self):
        for stage in range(3):
            latest = self.now if stage == 0 else self.work
            self._slow_tendencies(latest)
            self._sound_steps(self.config.sound_steps // (3 - stage), latest.theta)
            self.advance(
                start=self.now.theta, tend=self.tend.theta, out=self.work.theta, dt=self.dt / (3 - stage)
            )
            self._fill_halos(self.work)
        self.now, self.work = self.work, self.now

    def fields(self):
        return {name: q[HALO:-HALO, HALO:-HALO, :-1] for name, q in vars(self.now).items()}


def run(model, wrap, seconds):
    step = wrap(model.step)
    for _ in range(round(seconds / model.dt)):
        step()
    return {name: q.get() if hasattr(q, "get") else np.array(q) for name, q in model.fields().items()}


def summary(fields, spacing):
    """The front is the last crossing of -1 K along the lowest level."""
    ground = fields["theta"][:, 0, 0]
    i = np.flatnonzero(ground < -1.0)[-1]
    figures = {"front": spacing * (i + 0.5 + (-1.0 - ground[i]) / (ground[i + 1] - ground[i]))}
    for name in ("theta", "u", "w"):
        figures |= {f"{name}_min": fields[name].min(), f"{name}_max": fields[name].max()}
    return figures


def check(backend, wrap=lambda step: step):
    """The published case on a 200 m grid, then a round bubble, which exercises J as well."""
    model = Model(backend, (128, 1, 32), Config(seconds_per_metre=0.02, sound_steps=12))
    figures = summary(run(model, wrap, 900.0), model.spacing)
    for name, (published, tolerance) in REFERENCE.items():
        assert abs(figures[name] - published) < tolerance, f"{name}: {figures[name]}, not {published}"

    # Centred on the wall and in the middle of J, the flow must not tell I from J.
    fields = run(Model(backend, (16, 32, 16), Config(round_bubble=True)), wrap, 120.0)
    assert fields["w"].min() < -10.0, "the round bubble does not sink"
    for a, b in (("u", "v"), ("w", "w"), ("theta", "theta"), ("exner", "exner")):
        mismatch = np.abs(fields[a][:, 16:] - fields[b][:, 16:].swapaxes(0, 1)).max()
        assert mismatch < 1e-10 * np.abs(fields[a]).max(), f"{a} is not the transpose of {b}"
