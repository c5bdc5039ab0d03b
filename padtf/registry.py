"""A mapping from names to recipes, backbones or dataset readers. Iterating over it imports none of them."""

from __future__ import annotations

import functools
import pkgutil
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from padtf.errors import ConfigurationError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

DEFAULT_ORIGIN = "a Python program"  # the origin of an entry that is not from a plug-in


class Registry[T](Mapping[str, T]):
    """The built-in entries, then the added ones, then the entry points of installed packages.

    A name is only a lookup key, so a name in a stored file cannot select an arbitrary import.
    """

    def __init__(
        self, kind: str, group: str, required_attribute: str, built_in: Mapping[str, str], unlisted: Sequence[str] = ()
    ) -> None:
        """Create a registry of `kind` entries, which must have `required_attribute`.

        `group` is the entry-point group, and `built_in` maps names to `module:attribute`. The `unlisted` names exist
        only to open stored files, and iteration omits them.
        """
        self._unlisted = unlisted
        self.kind, self._group, self._required_attribute, self._built_in = kind, group, required_attribute, built_in
        self._added: dict[str, tuple[T, str]] = {}

    def add(self, name: str, entry: T, origin: str = DEFAULT_ORIGIN) -> None:
        """Register `entry` under `name`.

        Args:
            name: Letters, digits, underscores, hyphens and dots.
            entry: An instance of the registry's type.
            origin: The source of the entry. Only the same origin may register `name` again, as a notebook does.

        Raises:
            ConfigurationError: `name` is invalid or registered by another origin, or `entry` has the wrong type.
        """
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*", name):  # used in directory names
            raise ConfigurationError(f"{name!r} cannot name a {self.kind}: use letters, digits and hyphens")
        owner = "padtf" if name in self._built_in else self._added.get(name, (entry, origin))[1]
        if owner != origin:
            raise ConfigurationError(f"{owner} already has a {self.kind} '{name}': rename the one from {origin}")
        self._added[name] = self._validate_entry(name, entry, origin), origin

    def get_required(self, name: str) -> T:
        """Return the entry `name`, or raise a `ConfigurationError` that lists the available names."""
        if name not in self:
            raise ConfigurationError(
                f"there is no {self.kind} '{name}': choose from {', '.join(self)}, "
                "or load the plug-in that defines it with --plugin"
            )
        return self[name]

    def get_origin(self, name: str) -> str | None:
        """Return the file or installed package that defines `name`, or None for a built-in entry."""
        if name in self._added:
            return self._added[name][1]
        if name in self._built_in:
            return None
        entry_point = self._entry_points[name]
        return f"the package {entry_point.dist.name if entry_point.dist else entry_point.module}"

    def __getitem__(self, name: str) -> T:
        if name in self._built_in:
            return pkgutil.resolve_name(self._built_in[name])
        if name in self._added:
            return self._added[name][0]
        origin = self.get_origin(name)
        if len({entry_point.value for entry_point in self._entry_points.select(name=name)}) > 1:
            raise ConfigurationError(f"several installed packages have a {self.kind} '{name}': remove all but one")
        try:
            entry = self._entry_points[name].load()
        except Exception as error:  # a plug-in may raise anything
            raise ConfigurationError(f"the {self.kind} '{name}' of {origin} did not load: {error!r}") from error
        return self._validate_entry(name, entry, origin)

    def __contains__(self, name: object) -> bool:
        return name in self._built_in or name in self._added or name in self._entry_points.names

    def __iter__(self) -> Iterator[str]:
        names = dict.fromkeys([*self._built_in, *self._added, *sorted(self._entry_points.names)])
        return (name for name in names if name not in self._unlisted)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @functools.cached_property
    def _entry_points(self) -> EntryPoints:
        from importlib.metadata import entry_points

        return entry_points(group=self._group)

    def _validate_entry(self, name: str, entry: T, origin: str | None) -> T:
        if isinstance(entry, type) or not hasattr(entry, self._required_attribute):
            raise ConfigurationError(
                f"'{name}' from {origin} is not a {self.kind}: expected an instance with `{self._required_attribute}`"
            )
        return entry
