"""What a stencil tells its callers about its parameters."""

import enum
from dataclasses import dataclass
from typing import Any

import numpy as np


class AccessKind(enum.IntFlag):
    """A field that is written before it is read counts as WRITE."""

    NONE = 0
    READ = 1
    WRITE = 2
    READ_WRITE = 3

    def __str__(self) -> str:
        return str(self.name)


class Boundary(tuple[tuple[int, int], ...]):
    """The halo needed `(below, above)` the domain, for I, J and K."""

    @property
    def lower_indices(self) -> tuple[int, ...]:
        return tuple(below for below, _ in self)

    @property
    def upper_indices(self) -> tuple[int, ...]:
        return tuple(above for _, above in self)

    @property
    def frame_size(self) -> tuple[int, ...]:
        return tuple(below + above for below, above in self)


@dataclass(frozen=True)
class FieldInfo:
    access: AccessKind
    boundary: Boundary
    axes: tuple[str, ...]
    data_dims: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def domain_mask(self) -> tuple[bool, ...]:
        return tuple(axis in self.axes for axis in "IJK")

    @property
    def domain_ndim(self) -> int:
        return len(self.axes)

    @property
    def mask(self) -> tuple[bool, ...]:
        return self.domain_mask + (True,) * len(self.data_dims)

    @property
    def ndim(self) -> int:
        return len(self.axes) + len(self.data_dims)


@dataclass(frozen=True)
class ParameterInfo:
    access: AccessKind
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class DomainInfo:
    parallel_axes: tuple[str, ...]
    sequential_axis: str
    min_sequential_axis_size: int
    ndim: int
