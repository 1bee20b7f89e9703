"""A box is a part of an array: `(start, stop)` for each of I, J and K."""


def sizes(box):
    return tuple(stop - start for start, stop in box)


def starts(box):
    return tuple(start for start, _ in box)


def grown(box, halo):
    return tuple(
        (start - below, stop + above) for (start, stop), (below, above) in zip(box, halo, strict=True)
    )


def shrunk(box, halo):
    return grown(box, [(-below, -above) for below, above in halo])


def moved(box, axis, distance):
    return with_axis(box, axis, (box[axis][0] + distance, box[axis][1] + distance))


def with_axis(box, axis, bounds):
    return (*box[:axis], bounds, *box[axis + 1 :])


def common(box, other):
    return tuple((max(a[0], b[0]), min(a[1], b[1])) for a, b in zip(box, other, strict=True))


def contains(outer, inner):
    return outer is not None and common(outer, inner) == inner


def slices(box, whole):
    """The text of each axis's slice, as a model's author would write it."""
    return [
        f"{start or ''}:{'' if stop == size else stop - size if size - stop <= 3 else stop}"
        for (start, stop), (_, size) in zip(box, whole, strict=True)
    ]


def subscript(box, whole):
    return "[...]" if box == whole else f"[{', '.join(slices(box, whole))}]"
