"""Asks the warehouse for the links that the project's files do not show, such as the tables behind a view."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from karhutla_dq.errors import KarhutlaError
from karhutla_dq.orchestration.outline import Outline

if TYPE_CHECKING:
    from karhutla_dq.client.connection import Connection


def add_hidden_inputs(outline: Outline, connect: Callable[[], "Connection"]) -> None:
    """If the warehouse cannot be asked, the outline stays as it is. The gate follows those links all the same."""
    names = [name for name, table in outline.tables.items() if table.external]
    if outline.blockers or not (names or any(report.config.allow_row_filters for report in outline.reports.values())):
        return
    from karhutla_dq.protocol.upkeep import ListHiddenInputs

    with suppress(KarhutlaError):
        hidden = connect().call(ListHiddenInputs(tables=names))
        outline.add_links(hidden.views, hidden.filled_from, hidden.filters_read)
