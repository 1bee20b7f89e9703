"""The plan machine, which replays launch plans for Python and for bundles, on any device.

`assembler` turns a plan into `instructions`. An interpreter runs them, and hands each graph to a driver:

| Device | Interpreter      | Driver                             | Python's side |
| CPU    | `machine.h`      | `cpu_driver.py`, `cpu_driver.cpp`  | `cpu_plan.py` |
| GPU    | `interpreter.py` | `gpu_driver.py`, `gpu_driver.cu`   | `gpu_plan.py` |

Only the interpreter stands twice, because running on a GPU must need no C++ compiler. A small loop
moves to the GPU, where `gpu_loops.py` and `gpu_loops.cu` run `machine.h` between its kernels.
On the CPU, `native_loops.py` compiles the instructions of loops over single elements.
A bundle has a compiler at its build, so it uses `machine.h` for both devices, from aot/native.
"""
