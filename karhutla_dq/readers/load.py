"""The state of one reading of a user's data: its options, its wanted columns and its scratch database."""

import glob
import logging
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from karhutla_dq.backends.duckdb import DuckDBSource
from karhutla_dq.backends.source import Dataset
from karhutla_dq.environment import MEMORY_LIMIT
from karhutla_dq.errors import DataError
from karhutla_dq.names import fold, quote
from karhutla_dq.project.read_options import ReadOptions
from karhutla_dq.readers.questions import Answer, Question
from karhutla_dq.readers.scratch import literal, reading_database

if TYPE_CHECKING:
    from karhutla_dq.project.trailer import Trailer

NOTES = logging.getLogger("karhutla_dq.sources")

# Above any real table, and low enough that a file which is no table is refused at once.
MAX_COLUMNS = 20_000

# The table that readers fill. Rules see it through a view, which also lists the columns that were not loaded.
LOADED = "karhutla_loaded"
# Its column that says which file a row comes from, counted from 0. It is there if `Load.numbers_files`.
FILE_NUMBER = quote("karhutla file")
FILE_PATH = "karhutla path"


def option(key: str, value: str) -> str:
    """One read option, as the command takes it and as tables.yaml and Python do."""
    return f"--{key.replace('_', '-')} {shlex.quote(value)} (read option {key})"


def file_list(paths: Iterable[Path]) -> str:
    """The paths as a SQL list. DuckDB takes each for a pattern, so a name such as `sales [1].csv` is escaped."""
    return "[" + ", ".join(literal(glob.escape(str(path.absolute()))) for path in paths) + "]"


def file_number(paths: Sequence[Path], first: int = 0) -> str:
    """SQL: the column FILE_NUMBER, for a scan of these files that gives each row's path as FILE_PATH."""
    listed = ", ".join(literal(path.absolute()) for path in paths)
    return f"CAST(enum_code(CAST({quote(FILE_PATH)} AS ENUM({listed}))) AS INTEGER) + {first} AS {FILE_NUMBER}"


@dataclass
class Load:
    stack: ExitStack
    """Closes what the reading opened."""
    label: str
    read: ReadOptions
    columns: Collection[str] | None
    as_written: Collection[str]
    quiet: bool = False
    exact: Collection[str] = ()
    """The folded names of the columns that must not pass through DOUBLE. They stay text where they would."""
    questions: list[Question] = field(default_factory=list)
    trailer: "Trailer | None" = None
    trailers: dict[Path, Sequence[str]] = field(default_factory=dict)
    """The fields of each file's last line, if the table has a trailer."""
    folder_columns: dict[str, str] = field(default_factory=dict)
    """The SQL of each column that comes from `key=value` folders."""
    unpacked: dict[Path, Path] = field(default_factory=dict)
    """The plain copy of each compressed file."""
    decimal_commas: bool = False
    """True if some column's first values have a decimal comma, so that 1.250 in another may be a thousand and more."""
    mixed_delimiters: bool = False
    """True if only some of the files are split by semicolons, so that their decimal marks may differ too."""
    _files: "count[int]" = field(default_factory=count)

    @cached_property
    def _scratch(self) -> tuple[duckdb.DuckDBPyConnection, Path]:
        """The scratch database. It is started when first needed, since that takes longer than a short validation."""
        return self.stack.enter_context(reading_database())

    @property
    def connection(self) -> duckdb.DuckDBPyConnection:
        return self._scratch[0]

    @property
    def folder(self) -> Path:
        return self._scratch[1]

    @property
    def numbers_files(self) -> bool:
        return bool(self.trailer or self.folder_columns)

    def wants(self, name: str) -> bool:
        return self.columns is None or fold(name) in self.columns

    def keeps_as_text(self, name: str) -> bool:
        return fold(name) in self.as_written

    def run(self, sql: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql).fetchall()

    def loaded_types(self) -> dict[str, str]:
        return {row[0]: row[1] for row in self.run(f"DESCRIBE {LOADED}")}

    def bound_memory(self) -> None:
        """For data that may be far larger than the machine. DuckDB spills what is over the limit to disk."""
        if not MEMORY_LIMIT.value:
            self.run("SET memory_limit = '1GB'")

    def note(self, message: str) -> None:
        if not self.quiet:
            NOTES.warning("%s: %s", self.label, message)

    def ask(self, text: str, **likely: Answer) -> None:
        """Notes an ambiguity, and the options of its likelier reading. The reading goes on, and fails at its end."""
        self.questions.append(Question(text, likely))

    def temporary_file(self) -> Path:
        return self.folder / f"copy{next(self._files)}"

    def distinct_names(self, names: Sequence[str]) -> list[str]:
        """Numbers the unnamed columns and the repeats. A repeat that a rule reads is refused: which one is meant?"""
        if len(names) > MAX_COLUMNS:
            raise DataError(f"{self.label} has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}")
        taken = set(map(fold, names))
        seen: Counter[str] = Counter()
        result = []
        for position, name in enumerate(names, 1):
            seen[fold(name)] += 1
            if not name or seen[fold(name)] > 1:
                if name and self.wants(name):
                    twins = " and ".join([repr(other) for other in names if fold(other) == fold(name)][:2])
                    raise DataError(
                        f"{self.label} has two columns named {twins}, which SQL cannot tell apart. Rename one of them."
                    )
                name = f"{name or 'column'}_{position}"
                while fold(name) in taken:
                    name += "_"
                taken.add(fold(name))
            result.append(name)
        return result

    def dataset(self, names: Sequence[str], *, typed: bool, types: Mapping[str, str] | None = None) -> Dataset:
        """The loaded rows, with all these columns. Reading one that was not loaded is an error, not a NULL."""
        unread = "error('this column was not loaded')"
        values = [
            quote(name) if self.wants(name) else f"{unread}::{(types or {}).get(name, 'VARCHAR')} AS {quote(name)}"
            for name in names
        ]
        own = set(map(fold, names))
        values += [f"{sql} AS {quote(name)}" for name, sql in self.folder_columns.items() if fold(name) not in own]
        stored = self.loaded_types()
        if values == list(map(quote, stored)):  # A view would cost each query time for every column.
            return Dataset(DuckDBSource(self.connection, private=True), LOADED, self.label, typed, stored)
        return self.view(f"SELECT {', '.join(values)} FROM {LOADED}", typed=typed)

    def view(self, query: str, *, typed: bool) -> Dataset:
        self.run(f"CREATE VIEW karhutla_data AS {query}")
        return Dataset(DuckDBSource(self.connection, private=True), "karhutla_data", self.label, typed)
