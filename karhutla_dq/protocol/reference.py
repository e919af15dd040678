"""Writes docs/actions.md from the declarations, for `make docs`."""

import pkgutil
from importlib import import_module
from typing import Any

from karhutla_dq import protocol
from karhutla_dq.markdown import table
from karhutla_dq.protocol.actions import Action

_INTRODUCTION = """\
# Actions

Besides SQL, the warehouse answers these Flight actions. Each takes a JSON object and gives one. A field with `?` may
be left out. [Server](server.md) says how to connect, and what a refusal looks like.

"""


def declared_actions() -> list[Any]:
    """Every action's class, in the order of their names."""
    for module in pkgutil.iter_modules(protocol.__path__):
        import_module(f"{protocol.__name__}.{module.name}")
    return sorted(Action.__subclasses__(), key=lambda action: action.action)


def page() -> str:
    return _INTRODUCTION + table(("Action", "Needs", "Gives", "Does"), map(_row, declared_actions()))


def _row(action: Any) -> tuple[str, ...]:
    fields = ", ".join(name + "?" * (not field.is_required()) for name, field in action.model_fields.items())
    needs = ", ".join(filter(None, [action.role and f"role `{action.role}`", action.needs])) or "any identity"
    gives = ", ".join(f"`{name}`" for name in action.reply_type().model_fields) or "nothing"
    return f"`{action.action} {{{fields}}}`", needs, gives, action.__doc__


if __name__ == "__main__":
    print(page(), end="")
