"""The objects that users hold, and the start of the two paths through the package.

A stencil, from `gtscript.stencil`:

    api/definition.py            parses and checks the function, and returns an object of api/stencil.py
    api/calls.py                 checks the arguments of a new kind of call, and hands it to a runner
    runtime/runners/             asks for the kernel that suits the arrays, launches it, and replays it later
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

Each requested kernel, in `KernelRequest.fill` of building/requests.py:

    compiler/pipeline.py         optimises and schedules it
    sdfg/                        puts it in a DaCe graph, and has DaCe generate the source
    compiler/codegen/kernels.py  writes its loops, when DaCe expands the graph's node
    building/toolchain/          compiles and loads it
"""
