"""The project as a Dagster Component."""

from dataclasses import dataclass, field

import dagster as dg

from karhutla_dq.orchestration.build import ROLES, build_definitions


@dataclass
class KarhutlaProjectComponent(dg.Component, dg.Resolvable):
    """A karhutla-dq project: its tables and reports as assets, and its rules as asset checks.

    `project_dir` is relative to the Dagster project's root. The other attributes are those of `build_definitions`.
    """

    project_dir: str = "."
    roles: list[str] = field(default_factory=lambda: list(ROLES))
    defined_elsewhere: list[str] = field(default_factory=list)

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        # An executor holds for the whole code location, so a component has no business choosing one.
        return build_definitions(
            context.project_root / self.project_dir,
            roles=self.roles,
            defined_elsewhere=self.defined_elsewhere,
            executor=None,
        )
