"""Prints the loop IR as CUDA."""

from stencilgen.compiler.codegen.loop_ir import Barrier, ForLoop, LoopStmt, Prefetch
from stencilgen.compiler.codegen.printing.scalar import ScalarPrinter


class CudaPrinter(ScalarPrinter):
    qualifiers = "SG_INLINE"

    def statement(self, stmt: LoopStmt) -> None:
        match stmt:
            case Barrier():
                self.out.add("__syncthreads();")
            case Prefetch(element):
                self.out.add(f"sg::prefetch(&{self.place(element)});")
            case ForLoop(unrolls=bool(unrolls)):
                self.out.add("#pragma unroll" if unrolls else "#pragma unroll 1")
                super().statement(stmt)
            case _:
                super().statement(stmt)
