"""Gives each of a table's rules, and each of its suite files that cannot be read, the name of an asset check."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from karhutla_dq.rules.rule import Rule
from karhutla_dq.rules.suite import SuiteFile

_NOT_IN_CHECK_NAMES = re.compile(r"[^A-Za-z0-9_]+")


@dataclass(frozen=True)
class NamedRules:
    rules: dict[str, tuple[str, Rule]]
    """A suite's name and its rule, by the check's name."""
    unread: dict[str, SuiteFile]


def named_rules(files: Sequence[SuiteFile]) -> NamedRules:
    rules: list[tuple[str, Rule]] = []
    titles: list[tuple[str, ...]] = []
    for file in files:
        if file.suite and not file.problem:
            in_folder, taken = file.label.count("/") > 1 or file.suite.prefixes_checks, set(titles)
            for rule in file.suite.rules:
                rules.append((file.suite.name, rule))
                # A valid table has a file of its own, and also its source's.
                titles.append((file.suite.name, rule.name) if in_folder or (rule.name,) in taken else (rule.name,))
    unread = [file for file in files if file.problem]
    names = check_names(titles + [("can_be_read", file.label.removeprefix("suites/")) for file in unread])
    return NamedRules(dict(zip(names, rules, strict=False)), dict(zip(names[len(rules) :], unread, strict=True)))


def check_names(rules: Sequence[tuple[str, ...]]) -> list[str]:
    """A name for each of one table's checks, from (rule,) or (suite, rule). Those that would collide get a digest."""
    plain = ["__".join(_NOT_IN_CHECK_NAMES.sub("_", part) for part in rule)[:200] for rule in rules]
    uses = Counter(plain)
    return [
        # A name that was valid as written keeps its history, whatever is added beside it.
        name
        if rule == (name,) or (uses[name] == 1 and name.strip("_"))
        else f"{name}_{hashlib.sha256(repr(rule).encode()).hexdigest()[:10]}"
        for rule, name in zip(rules, plain, strict=True)
    ]
