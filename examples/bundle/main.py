"""What main.c and main.f90 do, from the source. With a bundle's folder for an argument, from that."""

import sys
from types import SimpleNamespace

import heat
import numpy as np

import stencilgen

q, spare = heat.new_field(), heat.new_field()
q[...] = np.fromfunction(lambda i, j, k: (7 * i + 3 * j + k) % 11, q.shape)

if len(sys.argv) > 1:
    bundle, state = stencilgen.load(sys.argv[1]), SimpleNamespace(q=spare, spare=q, time=0.0)
    bundle.diffuse(q, spare, 0.1, origin=(1, 1, 0))
    peak = bundle.advance(state, 5, 0.3)
else:
    state = heat.Model(spare, q)
    heat.diffuse(q, spare, 0.1, origin=(1, 1, 0))
    peak = state.advance(5, 0.3)

state.q.ravel(order="F").tofile("q.bin")
print(f"time {state.time:.3f} peak {peak:.12f}")
