"""The rule types. Declaring a class whose name starts with `Expect` registers it."""

from collections.abc import Iterator, Mapping
from importlib import import_module

from karhutla_dq.rules import check

# The most used first.
_MODULES = ("values", "statistics", "queries", "text", "records", "schema", "distinct", "divergence")
_found: dict[str, type[check.Check]] = {}


class _Types(Mapping[str, type[check.Check]]):
    """Imports no more modules than it takes to find a type, since each class adds to every command's start."""

    def __getitem__(self, name: str) -> type[check.Check]:
        for module in _MODULES:
            if name in _found:
                break
            home = import_module(f"{__name__}.{module}").__name__
            # Not those of a module that another thread is still importing.
            _found.update({key: kind for key, kind in check.TYPES.copy().items() if kind.__module__ == home})
        return _found[name]

    def __iter__(self) -> Iterator[str]:
        for module in _MODULES:
            import_module(f"{__name__}.{module}")
        return iter(check.TYPES)

    def __len__(self) -> int:
        return sum(1 for _ in self)


TYPES = _Types()
