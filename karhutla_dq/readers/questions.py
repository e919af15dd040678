"""Gathers what is ambiguous about a file, so that the user is asked everything in one message."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from karhutla_dq.errors import DataError
from karhutla_dq.project.read_options import ReadOptions

Answer = str | int | bool | tuple[str, ...]


@dataclass(frozen=True)
class Question:
    text: str
    """What has two readings, and the option for each."""
    likely: Mapping[str, Answer]
    """The read options of the likelier reading. A repeatable option takes a tuple."""


def unanswered(questions: Sequence[Question], given: ReadOptions) -> DataError:
    """The error that asks all the questions. It ends with the options to paste, as flags and for tables.yaml."""
    lines = list(dict.fromkeys(question.text for question in questions))
    if answers := _new_answers(questions, given):
        flags = " ".join(flag for key, answer in answers.items() for flag in _flags(key, answer))
        read = ", ".join(f"{key}: {json.dumps(answer, ensure_ascii=False)}" for key, answer in answers.items())
        lines += [
            "Check that these options say what the file means, and add them:",
            f"  to a command:    {flags}",
            f"  to tables.yaml:  read: {{ {read} }}",
        ]
    return DataError("\n".join(lines))


def _new_answers(questions: Sequence[Question], given: ReadOptions) -> dict[str, Answer]:
    """The likely answers, less those that were given already. A repeatable option keeps the values that it has."""
    answers: dict[str, Answer] = {}
    for question in questions:
        for key, answer in question.likely.items():
            if isinstance(answer, tuple):
                earlier = answers.get(key, getattr(given, key))
                answers[key] = tuple(dict.fromkeys((*(earlier if isinstance(earlier, tuple) else ()), *answer)))
            else:
                answers.setdefault(key, answer)
    return {key: answer for key, answer in answers.items() if answer != getattr(given, key)}


def _flags(key: str, answer: Answer) -> list[str]:
    flag = "--" + key.replace("_", "-")
    if answer is True:
        return [flag]
    values = (answer or ("",)) if isinstance(answer, tuple) else (str(answer),)
    return [f"{flag} {shlex.quote(value)}" for value in values]
