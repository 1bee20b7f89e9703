"""Lets a loop carry a list, a dict or an object that each trip makes anew, as in `state = step(state)`.

Nothing from before the loop can refer to such a container, so its identity is free. It is given the one that
belongs to the place where it is kept, and then only its content differs from trip to trip.
"""

from dataclasses import replace

from stencilgen.programs.capture.values import LOST, Instance, Kind, Location, NewContainer, Store, Value


class Rebinding:
    """Renames the containers that one loop has made, since the state `before` it."""

    def __init__(self, before: Store) -> None:
        self._before = before
        self._by_path: dict[tuple[object, ...], NewContainer] = {}
        self._instances: dict[tuple[NewContainer, object], Instance] = {}

    def applied(self, store: Store) -> Store:
        """The same state, with each new container replaced by the one for the first path to it."""
        new_names: dict[NewContainer, NewContainer] = {}
        contents: Store = {}

        def renamed(value: Value, path: tuple[object, ...]) -> Value:
            if type(value) is tuple:
                items = tuple(renamed(each, (*path, n)) for n, each in enumerate(value))
                return value if all(new is old for new, old in zip(items, value, strict=True)) else items
            if isinstance(value, Instance) and (own := renamed(value.namespace, path)) is not value.namespace:
                return self._instances.setdefault((own, value.kind), replace(value, namespace=own))
            if not isinstance(value, NewContainer) or Location(Kind.CONTENT, value) in self._before:
                return value
            if value not in new_names:
                new = self._by_path.setdefault(
                    (*path, value.kind), NewContainer(value.kind, is_made_in_loop=True)
                )
                new_names[value] = new
                content = store.get(Location(Kind.CONTENT, value), LOST)
                contents[Location(Kind.CONTENT, new)] = renamed(content, path)
            return new_names[value]

        def is_root(place: Location) -> bool:
            return place.kind is not Kind.CONTENT or place in self._before

        roots = {place: renamed(value, (place,)) for place, value in store.items() if is_root(place)}
        # What else refers to one by its old name, such as a bound method, cannot use it.
        former: Store = {Location(Kind.CONTENT, each): LOST for each in new_names}
        return store | roots | former | contents
