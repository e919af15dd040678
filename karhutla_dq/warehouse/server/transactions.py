"""Gives a call its rights, its place in a resource group, and a transaction that stops when the call does."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import TypeVar

from karhutla_dq.errors import Refused
from karhutla_dq.warehouse.core.access.grants import Access
from karhutla_dq.warehouse.core.catalog.storage import Reading, Writing, Written
from karhutla_dq.warehouse.server.admission import Admission
from karhutla_dq.warehouse.server.assembly import Warehouse
from karhutla_dq.warehouse.server.calls import Call

AnyWritten = TypeVar("AnyWritten", bound=Written)


class Transactions:
    def __init__(self, warehouse: Warehouse, admission: Admission) -> None:
        self._project, self._storage, self._audit = warehouse.project, warehouse.storage, warehouse.audit
        self._admission = admission

    def write(self, call: Call, write: Callable[[Writing], AnyWritten]) -> AnyWritten:
        """Runs the write, and puts it on the audit trail."""
        with (
            self.admitted(call) as access,
            self._storage.writing(access) as writing,
            call.interruptible(writing.interrupt),
        ):
            written = write(writing)
        self._audit.add("write", call.caller, written.tables, {"rows": written.rows})
        if written.read:
            with suppress(Refused):  # the write is on the record, and must not look as if it had failed
                self._audit.add("read", call.caller, written.read)
        return written

    def access(self, call: Call) -> Access:
        assert call.caller is not None  # `Service.serving` has refused the call otherwise
        access = Access(self._project, call.caller)
        call.reached = access.reached
        return access

    @contextmanager
    def admitted(self, call: Call) -> Iterator[Access]:
        """Holds a place in the caller's resource group, and opens no transaction."""
        access = self.access(call)
        with self._admission.admit(call, *access.resource_group) if access.resource_group else nullcontext() as waited:
            # A grant may have been taken away while the call stood in the queue.
            yield self.access(call) if waited else access

    @contextmanager
    def reading(self, call: Call) -> Iterator[Reading]:
        with (
            self.admitted(call) as access,
            self._storage.reading(access) as reading,
            call.interruptible(reading.interrupt),
        ):
            yield reading
