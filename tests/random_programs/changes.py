"""Random changes to a model from outside its step: between calls, and in callbacks."""

from tests.random_programs import scalars

_VALUES = {
    "dt": ("0.125", "0.3", "0.7", "1.0", "np.float64(0.45)"),
    "rate": ("0.125", "-0.25", "1.0", "1", "np.float64(0.5)"),
    "steps": ("0", "1", "2", "3", "4", "5", "np.int64(3)"),
    "divisor": ("0", "0.0", "-3", "2", "1.5", "np.int64(0)", "np.float64(4.0)"),
    "time": ("0", "2.5", "-7.25", "np.float64(1.1)"),
    "offset": ("np.int32(-5)", "np.int64(9)", "4", "True"),
    "single": ("np.float32(0.1)", "np.float32(-2.5)"),
    "config.damping": ("0.0", "0.2", "0.9"),
}


def _attributes(scope, count):
    """Arrays that can be reached from outside the step."""
    names = [name for name in scope.defined if name.startswith("self.") and name != "self.current"]
    return scope.rng.sample([name for name in names if name not in scope.scratch], count)


def new_number(scope, source=""):
    """Prefers an attribute that `source` uses."""
    name = scope.rng.choice([name for name in _VALUES if f"self.{name}" in source] or list(_VALUES))
    return f"self.{name} = {scope.pick(*_VALUES[name])}"


def new_contents(scope):
    first, second = _attributes(scope, 2)
    return scope.pick(f"{first}[2:5] = 0.625", f"{first}[...] *= -0.5", f"{first}[:, 1:] = {second}[:, :-1]")


def new_structure(scope, source=""):
    """A change that a program may have specialised on."""
    first, second = _attributes(scope, 2)
    flags = {
        "config.enabled": "not self.config.enabled",
        "config.scheme": "'centred' if self.config.scheme == 'upwind' else 'upwind'",
        "extra": "self.profile if self.extra is None else None",
    }
    choices = [f"self.{name} = {value}" for name, value in flags.items() if f"self.{name}" in source] * 3
    return scope.pick(
        *choices,
        f"{first}, {second} = {second}, {first}",
        f"{first} = {second}",
        f"{first} = {second}[::-1]",
        f"{first} = world.field({scope.draft.name('new')!r})",
        f"{first} = world.field({scope.draft.name('new')!r})",
        "self.now, self.next = self.next, self.now",
        "self.config = Config(enabled=not self.config.enabled, damping=0.4)",
    )


def callback(scope):
    if scope.chance(0.35):
        return [f"world.log({scope.source()}, {scalars.number(scope, 1)})"]
    if scope.chance(0.15):
        return [f"self.history.append({scalars.number(scope, 1)})"]
    if scope.chance(0.2):
        return [f"world.execute('array[1:-1] *= -0.5', array={scope.target(updated=True)})"]
    if scope.chance(0.15):
        scope.numbers.append(scope.draft.name("number"))
        return [f"{scope.numbers[-1]} = world.log()"]
    # These reach the model without being handed it.
    looks = f"world.log({_attributes(scope, 1)[0]}, self.time, self.calls)"
    changes = new_number(scope), new_contents(scope), new_structure(scope, "self.config.enabled")
    return [f"world.execute({scope.pick(looks, *changes)!r})"]
