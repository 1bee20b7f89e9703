"""The objects that users hold, and the start of the two paths through the package.

A stencil, from `gtscript.stencil`:

    api/definition.py            has the function parsed and checked, and returns the stencil
    building/runners.py          gives the stencil the runners of its backend
    api/stencil.py               takes a call, which its runner replays if it has seen one like it
    api/calls.py                 checks the arguments of any other, and hands it to the runner
    runtime/runners/             asks for the kernel that suits the arrays, and launches it
    building/variants.py         finds that kernel in memory or in the cache, or requests it

A program, from `stencilgen.program`:

    api/program.py               calls a copy of the function that has a hook before each statement
    programs/running/            has the statements from a hook on captured as a segment, and runs its plan
    programs/capture/            turns them into IR
    programs/planning/           fuses the IR's calls into a launch plan
    building/executables.py      requests the plan's kernels, for runtime/plans/ to launch

A derivative, from `stencilgen.grad` or `stencil.adjoint`, joins these paths as IR:

    derivatives/stencils/        makes a stencil's tangent or adjoint, which is a stencil
    derivatives/programs/        makes a captured function's, which is planned like any program

building/service.py takes each request. It builds what the cache lacks, by `KernelRequest.fill`:

    compiler/pipeline.py         optimises and schedules it
    sdfg/                        puts it in a DaCe graph, and has DaCe generate the source
    compiler/codegen/kernels.py  writes its loops, when DaCe expands the graph's node
    building/toolchain/          compiles and loads it
"""
