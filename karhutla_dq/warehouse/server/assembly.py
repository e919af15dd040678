"""Opens the parts of a warehouse, connects them to each other, and closes them."""

from collections.abc import Callable
from datetime import timedelta

import pyarrow as pa

from karhutla_dq.errors import KarhutlaError
from karhutla_dq.project.policy import AUDITOR, local_users
from karhutla_dq.project.project import Project
from karhutla_dq.warehouse.core.access.grants import Access
from karhutla_dq.warehouse.core.archive.audit_trail import Audit
from karhutla_dq.warehouse.core.archive.store import open_archive
from karhutla_dq.warehouse.core.catalog.storage import SharedTable, Storage
from karhutla_dq.warehouse.core.gate.facts import Gate
from karhutla_dq.warehouse.core.ledger import history
from karhutla_dq.warehouse.core.ledger.ledger import Ledger
from karhutla_dq.warehouse.core.ledger.releases import DELIVERIES, SIGN_OFFS, as_events
from karhutla_dq.warehouse.core.reports.issue import Issuer
from karhutla_dq.warehouse.core.reports.sign_off import SignOffs
from karhutla_dq.warehouse.delivery.schedule import Deliverer
from karhutla_dq.warehouse.reperformance.requests import Reperformer
from karhutla_dq.warehouse.spreadsheets.report_copies import write_copies
from karhutla_dq.warehouse.status import alerts, monitoring
from karhutla_dq.warehouse.status.figures import FigureStore


class Warehouse:
    def __init__(self, project: Project, max_age: timedelta | None) -> None:
        self.project = project
        self.archive = archive = open_archive(project)
        archive.clear_drafts()
        self.ledger = ledger = Ledger(archive, project.state)
        self.audit = audit = Audit(archive, project.state, alerts.keep_recent)
        self.gate = Gate(project, ledger, max_age)
        self.sign_offs = SignOffs(project, archive, audit, ledger)
        self.deliverer = Deliverer(project, archive, audit, ledger, self.sign_offs)
        self.figures = FigureStore(project, ledger)
        self.reperformer = Reperformer(project, archive, audit, self.figures)
        self.issuer = Issuer(project, archive, self.gate, audit, self.sign_offs, self.reperformer.keep, write_copies)
        system_tables: dict[str, Callable[[Access], pa.Table | SharedTable]] = {
            "karhutla_dq_results": lambda _: history.as_table(ledger, history.RESULT_COLUMNS),
            "karhutla_dq_ledger": lambda _: history.as_table(ledger, history.LEDGER_COLUMNS),
            **monitoring.system_tables(project, ledger.index),
            "karhutla_audit": self._audit_trail,
            "karhutla_alerts": lambda access: alerts.alert_rows(alerts.recorded_in(audit.events()), access),
            "karhutla_recent_alerts": lambda access: alerts.alert_rows(audit.recent_alerts(), access),
        }
        self.storage = Storage(project, system_tables, monitoring.VIEWS)
        self.deliverer.start()

    def close(self) -> None:
        self.deliverer.close()
        self.reperformer.close()
        self.storage.close()
        self.audit.close()
        self.ledger.close()

    def trouble(self) -> str | None:
        """Why the warehouse is not healthy, in words fit for a stranger."""
        try:
            self.archive.check()
        except KarhutlaError:
            return "the archive cannot be written"
        try:
            local_users(self.project)
        except KarhutlaError:
            return "the policy cannot be read"
        return None

    def _audit_trail(self, access: Access) -> pa.Table:
        access.require_role(AUDITOR)
        events = self.audit.rows(self.ledger.index.rows())
        recorded = (as_events(self.ledger.indexes[kind], events.schema) for kind in (SIGN_OFFS, DELIVERIES))
        return pa.concat_tables([events, self.ledger.waivers.events(), *recorded])
