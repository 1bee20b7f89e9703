"""Six of the stencil workloads for JAX, in float64. Its arrays have the axes K, J and I."""

import jax
import jax.numpy as jnp
from workloads import HALO

jax.config.update("jax_enable_x64", True)


def hdiff(src, coeff):
    def curv(i, j):
        return 4.0 * src(i, j) - src(i + 1, j) - src(i - 1, j) - src(i, j + 1) - src(i, j - 1)

    def flux(di, dj):
        def value(i, j):
            step = curv(i + di, j + dj) - curv(i, j)
            return jnp.where(step * (src(i + di, j + dj) - src(i, j)) > 0.0, 0.0, step)

        return value

    east, north = flux(1, 0), flux(0, 1)
    return [src(0, 0) - coeff(0, 0) * (east(0, 0) - east(-1, 0) + north(0, 0) - north(0, -1))]


def ppm(q, cx, cy, rarea):
    def divergence(courant, di, dj):
        def along(f, i, j, n):
            return f(i + n * di, j + n * dj)

        def edge(i, j):
            near, far = along(q, i, j, -1) + q(i, j), along(q, i, j, -2) + along(q, i, j, 1)
            return (7.0 * near - far) * (1.0 / 12.0)

        def limited(side):
            def value(i, j):
                pair = edge(i, j) - q(i, j), along(edge, i, j, 1) - q(i, j)
                own, other = pair[side], pair[1 - side]
                cut = jnp.where(jnp.abs(own) > 2.0 * jnp.abs(other), -2.0 * other, own)
                return jnp.where(own * other >= 0.0, 0.0, cut)

            return value

        left, right = limited(0), limited(1)

        def flux(i, j):
            c, lo, hi = courant(i, j), along(left, i, j, -1), along(right, i, j, -1)
            up = along(q, i, j, -1) + (1.0 - c) * (hi - c * (lo + hi))
            down = q(i, j) + (1.0 + c) * (left(i, j) + c * (left(i, j) + right(i, j)))
            return c * jnp.where(c > 0.0, up, down)

        return flux(0, 0) - flux(di, dj)

    return [q(0, 0) + rarea(0, 0) * (divergence(cx, 1, 0) + divergence(cy, 0, 1))]


def jax_functions(domain):
    ni, nj, _ = domain

    def at(a):
        return lambda i, j: a[..., HALO + j : HALO + j + nj, HALO + i : HALO + i + ni]

    def heat(src, alpha):
        s, c = at(src), at(src)(0, 0)
        around = (s(1, 0) + s(-1, 0) + s(0, 1) + s(0, -1))[1:-1] + c[2:] + c[:-2]
        return [jnp.concatenate([c[:1], c[1:-1] + alpha * (around - 6.0 * c[1:-1]), c[-1:]])]

    def vadv(q, w, forcing, rdt):
        q, face = at(q)(0, 0), 0.125 * (at(w)(0, 0) + at(w)(1, 0))
        zero = jnp.zeros_like(q[:1])
        down, up = jnp.concatenate([zero, -face[1:]]), jnp.concatenate([face[1:], zero])
        below, above = jnp.concatenate([q[:1], q[:-1]]), jnp.concatenate([q[1:], q[-1:]])
        known = rdt * q + at(forcing)(0, 0) - down * (below - q) - up * (above - q)

        def eliminate(last, level):
            down, up, known = level
            pivot = 1.0 / (rdt - down - up - last[0] * down)
            return 2 * ((up * pivot, (known - last[1] * down) * pivot),)

        _, rows = jax.lax.scan(eliminate, (zero[0], zero[0]), (down, up, known))
        _, solved = jax.lax.scan(lambda x, row: 2 * (row[1] - row[0] * x,), zero[0], rows, reverse=True)
        return [rdt * (solved - q)]

    def rain(t, p, vapor, cloud, dt):
        t, p, vapor, cloud = (at(a)(0, 0) for a in (t, p, vapor, cloud))
        es = 611.2 * jnp.exp(17.67 * (t - 273.15) / (t - 29.65))
        qs = 0.622 * es / (p - 0.378 * es)
        condensed = jnp.maximum((vapor - qs) / (1.0 + 1.35e7 * qs / (t * t)), -cloud)
        liquid = cloud + condensed
        wet = liquid > 1.0e-4
        formed = jnp.where(wet, jnp.minimum(dt * 7.0 * jnp.where(wet, liquid, 1.0) ** 2.47, liquid), 0.0)

        def fall(flux, formed):
            falling = flux + formed
            out = falling / (1.0 + 0.3 * jnp.log(1.0 + 1.0e3 * falling))
            return falling - out, out

        surface, out = jax.lax.scan(fall, formed[0], formed[1:])
        return [t + 2490.0 * condensed, jnp.concatenate([jnp.zeros_like(out[:1]), out]), surface]

    def pressure_gradient(dp, theta, rdx, top):
        p = top + jnp.cumsum(dp, 0)
        phi, p, theta = at(jax.lax.cumsum(theta * dp / p, 0, reverse=True)), at(p), at(theta)
        return [
            at(rdx)(0, 0) * (phi(0, 0) - phi(*d) + 0.5 * (theta(0, 0) + theta(*d)) * (p(0, 0) - p(*d)))
            for d in ((1, 0), (0, 1))
        ]

    def horizontal(formula):
        return lambda **fields: formula(**{name: at(a) for name, a in fields.items()})

    named = {each.__name__: each for each in (heat, vadv, rain, pressure_gradient)}
    return named | {"hdiff": horizontal(hdiff), "ppm": horizontal(ppm)}
