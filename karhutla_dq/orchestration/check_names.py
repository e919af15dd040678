"""Gives each of a table's rules, and each of its suite files that cannot be read, the name of an asset check."""

from collections.abc import Sequence
from dataclasses import dataclass

from karhutla_dq.orchestration.keys import check_names
from karhutla_dq.rules.rule import Rule
from karhutla_dq.rules.suite import SuiteFile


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
            in_folder, taken = file.label.count("/") > 1, set(titles)
            for rule in file.suite.rules:
                rules.append((file.suite.name, rule))
                # A valid table has a file of its own, and also its source's.
                titles.append((file.suite.name, rule.name) if in_folder or (rule.name,) in taken else (rule.name,))
    unread = [file for file in files if file.problem]
    names = check_names(titles + [("can_be_read", file.label.removeprefix("suites/")) for file in unread])
    return NamedRules(dict(zip(names, rules, strict=False)), dict(zip(names[len(rules) :], unread, strict=True)))
