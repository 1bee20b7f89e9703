import functools
from stencilgen.backends import Engine
from stencilgen.passes.lower_limits import lower_limits
from stencilgen.reference.interpreter import interpret
from stencilgen.reference.vectorised import VectorisedStencil
from stencilgen.runtime.runner import ReferenceRunner


class RunnerFactory:
    def __init__(self, interface, backend, options):
        self.interface, self.backend = interface, backend

    def make(self, placement=None):
        s = self.interface.stencil
        return ReferenceRunner(
            self.interface,
            functools.partial(interpret, s)
            if self.backend.engine is Engine.INTERPRETER
            else VectorisedStencil(lower_limits(s)),
        )
