"""Calls a stencil from a program, between copies that it must fuse with wherever that is legal."""

import random
from unittest import mock

import stencilgen
from stencilgen.planning import fuse_calls


def _step(stencil, arguments, origins, domain, staged, dropped, copied_back):
    given = dict(arguments)
    for name in staged:
        given[name] = arguments[name].astype(arguments[name].dtype)
    for name in dropped:
        given[name] = arguments[name].copy()
    stencil.run(domain, origins, **given)
    for name in copied_back:
        arguments[name][...] = given[name]


def run_fused(stencil, arguments, origins, domain, seed):
    """Returns the fields whose results the program has thrown away."""
    pick, staged, dropped = random.Random(seed).random, [], []
    for name in origins:
        if pick() < 0.2:
            dropped.append(name)
        elif 0 < arguments[name].ndim <= 3 and pick() < 0.7:
            staged.append(name)
    outputs = [name for name in staged if stencil.field_info[name].access > 1]
    with mock.patch.object(fuse_calls, "is_worth_fusing", lambda *_: True):
        stencilgen.program(_step)(stencil, arguments, origins, domain, staged, dropped, outputs)
    return dropped
