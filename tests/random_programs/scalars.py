"""Random scalar expressions, conditions, reductions and the statements that assign them."""

from tests.random_programs import boxes


def integer(scope):
    counter = scope.pick("self.steps", "self.calls", *scope.counters)
    return scope.pick(counter, counter, "2", f"{counter} + 1", f"({counter} - 3) // 2", f"-{counter} % 3")


def weight(scope):
    """A float of at most 1."""
    choices = ["0.375", "self.dt", "self.dt", "self.config.damping", "self.half_dt", "0.5 * self.dt"]
    choices += [f"self.dt / ({counter} + 1)" for counter in scope.counters]
    choices += [f"float(min(abs({name}), 1.0))" for name in scope.numbers[-2:] * 2]
    return scope.pick(*choices)


def factor(scope):
    """In an exact case a power of two, whose product is the same with and without FMA."""
    return scope.pick("0.5", "0.25", "-0.5", "self.rate") if scope.draft.exact else f"({weight(scope)})"


def number(scope, depth=2):
    if depth == 0 or scope.chance(0.2):
        attributes = ("self.dt", "self.time", "self.calls", "self.single", "self.offset")
        return scope.pick(*attributes, "3", "-1.5", *scope.numbers * 2, *scope.counters)
    left, right = number(scope, depth - 1), number(scope, depth - 1)
    divisor = scope.pick("self.divisor", "self.divisor", "3", "-2", "0.75")
    return scope.pick(
        f"({left} + {right})",
        f"({left} - {right})",
        f"({left} * {scope.pick('2', '0.5', '-1')})",
        f"({left} / {divisor})",
        f"({left} // {divisor})",
        f"({left} % {divisor})",
        f"{scope.pick('min', 'max')}({left}, {right})",
        f"{scope.pick('abs', 'float', 'int', 'np.float64', '-')}({left})",
        f"({left} if {condition(scope, on_data=False)} else {right})",
    )


def reduction(scope, operations=("min", "max")):
    box = scope.pick(scope.whole, scope.box())
    operand = scope.source(box) + ("" if box == scope.whole else boxes.subscript(box, scope.whole))
    operand = scope.pick(operand, operand, f"abs({operand})", f"xp.abs({operand})")
    operation = scope.pick(*operations)
    return scope.pick(f"{operand}.{operation}()", f"xp.{operation}({operand})")


def condition(scope, on_data=True):
    if on_data and scope.draft.exact and scope.chance(0.25):
        return f"{reduction(scope, ['max'])} {scope.pick('<', '>')} {scope.pick(0.5, 0.75, 0.9375, 1.0)}"
    if scope.counters and scope.chance(0.7 if scope.in_loop else 0.2):
        test = scope.pick("== 0", "> 0", "% 2 == 1", "== self.steps - 1", ">= 2")
        return f"{scope.counters[-1]} {test}"
    return scope.pick(
        "self.config.enabled",
        "not self.config.enabled",
        "self.config.scheme == 'upwind'",
        "self.extra is not None",
        "self.calls % 2 == 0",
        "self.dt > 0.3",
        "self.config.enabled and self.steps > 1",
        "0 < self.steps <= 2 or self.dt < 0.2",
    )


def assign_number(scope):
    value = number(scope)
    if scope.chance(0.5):
        return [f"{scope.pick('self.time', 'self.offset', *scope.numbers)} {scope.pick('=', '+=')} {value}"]
    scope.numbers.append(scope.draft.name("number"))
    return [f"{scope.numbers[-1]} = {value}"]


def advance_clock(scope):
    return [scope.pick("self.calls += 1", "self.time += self.dt", "self.steps = (self.steps + 1) % 4")]


def reduce_array(scope):
    if scope.chance(0.3):
        # The order of a sum is free, so nothing may depend on it.
        return [f"self.total {scope.pick('=', '+=')} {reduction(scope, ['sum'])}"]
    if not scope.draft.exact or scope.chance(0.25):
        return [f"self.peak = {reduction(scope)}"]
    if scope.chance(0.35):
        return [f"self.dt = 0.5 / (0.5 + abs(float({reduction(scope)})))"]
    value = reduction(scope) if scope.chance(0.8) else f"{scope.source()}[4, 3, 2]"
    scope.numbers.append(scope.draft.name("number"))
    return [f"{scope.numbers[-1]} = float({value})"]
