"""The stencil workloads as functions to differentiate: measure_codes.py gradient --module stencil_codes"""

import column_workloads
import measure
import workloads
from array_codes import Code
from dsl import gtscript

HALO, LEVELS = workloads.HALO, 80
WORKLOADS = {
    name: workload
    for name, workload in (workloads.WORKLOADS | column_workloads.WORKLOADS).items()
    if name not in ("copy", "walls")
}


def outputs_of(workload, backend):
    """A function that takes the inputs and then the outputs, runs the stencil, and returns the outputs."""
    stencil = gtscript.stencil(backend, workload.definition)
    names = (*workload.inputs, *workload.outputs)

    def outputs(*arrays):
        fields = dict(zip(names, arrays, strict=True))
        ni, nj, nk = arrays[0].shape
        domain = ni - 2 * HALO, nj - 2 * HALO, nk
        stencil(**fields, **workload.scalars, origin=(HALO, HALO, 0), domain=domain)
        return [fields[name] for name in workload.outputs]

    return outputs


def code(workload, backend="dace:cpu"):
    """Half the sum of the squared outputs, as a function of the inputs."""
    outputs = outputs_of(workload, backend)

    def cost(*arrays):
        return sum([0.5 * (each * each).sum() for each in outputs(*arrays)])

    def arguments(n):
        fields, _ = measure.allocate(workload, backend, (n, n, LEVELS) if n > 64 else (24, 24, LEVELS), HALO)
        measure.fill_inputs(workload, fields, measure.array_module(backend))
        return tuple(fields.values())

    return Code(cost, arguments, 384, on_grid=False)


CODES = {name: code(workload) for name, workload in WORKLOADS.items()}
