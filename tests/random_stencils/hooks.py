"""Where to vary the compiler's own choices from case to case."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def varied_schedule(seed: int, backend: str) -> Iterator[None]:
    """Surrounds the definition of a case's stencil on `backend`, and all its calls."""
    yield
