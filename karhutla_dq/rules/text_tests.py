"""The tests of a text that no database makes as Python does. A worker process imports this, so it imports little."""

import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

Accepts = Callable[[str], bool]


class TextTest(NamedTuple):
    kind: Literal["regex", "strptime", "dateutil", "json", "schema", "type"]
    arguments: tuple[str, ...] = ()
    """For a regex: any, all or none, and then the patterns. For strptime, its format. For a schema, its JSON.

    For a type, the names of those that are allowed.
    """

    @property
    def is_linear(self) -> bool:
        """True if its time grows only with a text's length. Any other can take hours on one short text."""
        return self.kind in ("strptime", "json", "type")

    def compile(self) -> Accepts:
        if self.kind == "regex":
            match_on, *patterns = self.arguments
            searches = [re.compile(pattern).search for pattern in patterns]
            combine = all if match_on == "all" else any
            return lambda text: combine([search(text) for search in searches]) != (match_on == "none")
        parse = self._parser()

        def accepts(text: str) -> bool:
            try:
                return parse(text) is not False
            except (ValueError, OverflowError, RecursionError):
                return False

        return accepts

    def _parser(self) -> Callable[[str], Any]:
        """A function that refuses a bad text, or answers it with False."""
        import json
        from datetime import datetime

        if self.kind == "type":
            from karhutla_dq.rules.type_names import spellable, spells

            kinds = spellable(self.arguments)
            return lambda text: any(spells(text, *kind) for kind in kinds)
        if self.kind == "json":
            return lambda text: [json.loads(text)]
        if self.kind == "strptime":
            (form,) = self.arguments
            return lambda text: datetime.strptime(text, form)
        if self.kind == "dateutil":
            from dateutil import parser

            # A fixed default, or "31" would pass in some months only.
            return lambda text: parser.parse(text, default=datetime(2000, 1, 1))
        from jsonschema.validators import validator_for
        from referencing import Registry

        schema = json.loads(self.arguments[0])
        fits = validator_for(schema)(schema, registry=Registry()).is_valid
        return lambda text: fits(json.loads(text))
