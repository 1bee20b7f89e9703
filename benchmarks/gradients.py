"""Times gradients, in milliseconds and in compiled forward runs.

python gradients.py cpu                 # with respect to the first argument, as measure_codes.py has it
python gradients.py gpu --only ppm seismic long_run
python gradients.py cpu --every-input --jax     # the stencils' outputs, and a pull-back to all inputs
"""

import argparse
import statistics
import time

import array_codes
import measure
import measure_codes
import numpy as np
import stencil_codes

import stencilgen

SIDES = {"cpu": 384, "gpu": 1024}


def least_ms(function, arguments, wait, repeats, is_fresh, clock=time.perf_counter):
    times = []
    for _ in range(repeats + 1):
        given = [each.copy() for each in arguments] if is_fresh else arguments
        wait()
        start = clock()
        function(*given)
        wait()
        times.append(clock() - start)
    return 1e3 * min(times[1:])


def first_argument(name, backend, side, scale):
    """A code's function, its gradient, and their arguments."""
    if name in stencil_codes.WORKLOADS:
        code = stencil_codes.code(stencil_codes.WORKLOADS[name], backend)
        function, arguments = code.function, code.arguments(side)
    else:
        code = array_codes.CODES[name]
        function = measure_codes.with_cupy(code.function) if "gpu" in backend else code.function
        arguments = list(map(measure.array_module(backend).asarray, code.arguments(int(code.size * scale))))
    return stencilgen.program(function), stencilgen.value_and_grad(function), arguments


def burgers(u):
    other = np.zeros_like(u)
    for _ in range(5000):
        c = u[1:-1, 1:-1]
        other[1:-1, 1:-1] = (
            c - 0.05 * c * (u[2:, 1:-1] - u[:-2, 1:-1]) + 0.1 * (array_codes.neighbours(u) - 4.0 * c)
        )
        u, other = other, u
    return (u * u).sum()


def long_run(name, backend, side, scale):
    """A run of 5,000 steps, and its gradient in the memory of 40 states."""
    u = measure.array_module(backend).asarray(np.random.default_rng(0).random((int(1024 * scale),) * 2))
    return stencilgen.program(burgers), stencilgen.value_and_grad(burgers, memory=40 * u.nbytes), [u]


def every_input(name, backend, side, scale):
    """A stencil's call, the same with the pull-back of given cotangents, and their arguments."""
    workload = stencil_codes.WORKLOADS[name]
    outputs, count = stencil_codes.outputs_of(workload, backend), len(workload.inputs)
    arguments = stencil_codes.code(workload, backend).arguments(side)
    seeds = [measure.array_module(backend).ones_like(each) for each in arguments[count:]]

    def both(*arrays):
        _, pull_back = stencilgen.vjp(outputs, *arrays, argnums=tuple(range(count)))
        return pull_back(seeds)

    return outputs, stencilgen.program(both), arguments


def jax_ms(name, arguments, device, repeats, clock):
    import jax
    import jax_workloads

    workload = stencil_codes.WORKLOADS[name]
    ni, nj, nk = arguments[0].shape
    formula = jax_workloads.jax_functions((ni - 2 * stencil_codes.HALO, nj - 2 * stencil_codes.HALO, nk)).get(
        name
    )
    if formula is None:
        return None
    on_host = (each.get() if device == "gpu" else each for each in arguments)
    fields = {key: np.ascontiguousarray(each.T) for key, each in zip(workload.inputs, on_host, strict=False)}
    fields = jax.device_put(fields, jax.devices(device)[0])

    def outputs(fields):
        return formula(**fields, **workload.scalars)

    @jax.jit
    def both(fields, seeds):
        results, pull_back = jax.vjp(outputs, fields)
        return results, pull_back(seeds)

    seeds = jax.jit(outputs)(fields)
    return least_ms(
        lambda: jax.block_until_ready(both(fields, seeds)), (), lambda: None, repeats, False, clock
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("device", choices=SIDES)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--every-input", action="store_true")
    parser.add_argument("--jax", action="store_true", help="with --every-input, time JAX too")
    parser.add_argument("--scale", type=float, default=1, help="of the sides")
    parser.add_argument("--cpu-time", action="store_true", help="on a shared machine, with one thread")
    parser.add_argument("--repeats", type=int, default=4)
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    backend, side = f"dace:{options.device}", int(SIDES[options.device] * options.scale)
    names = [*stencil_codes.WORKLOADS, *(() if options.every_input else array_codes.CODES)]
    prepare, costs, leads = every_input if options.every_input else first_argument, [], []
    print(f"{'':20} {'forward':>9} {'gradient':>9} {'runs':>6}" + f" {'JAX':>9} {'lead':>6}" * options.jax)
    for name in options.only or names:
        *functions, arguments = (long_run if name == "long_run" else prepare)(
            name, backend, side, options.scale
        )
        timing = measure.waiter(backend), options.repeats, name not in stencil_codes.WORKLOADS
        forward, gradient = (least_ms(each, arguments, *timing, clock) for each in functions)
        costs.append(gradient / forward)
        row = f"{name:20} {forward:9.2f} {gradient:9.2f} {costs[-1]:6.2f}"
        if (
            options.jax
            and options.every_input
            and (theirs := jax_ms(name, arguments, options.device, options.repeats, clock))
        ):
            leads.append(theirs / gradient)
            row += f" {theirs:9.2f} {leads[-1]:6.2f}"
        print(row, flush=True)
    lead = f", and JAX's takes {statistics.geometric_mean(leads):.2f} times as long" if leads else ""
    print(f"a gradient costs {statistics.geometric_mean(costs):.2f} forward runs in the mean{lead}")


if __name__ == "__main__":
    main()
