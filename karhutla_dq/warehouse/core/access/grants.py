"""What one caller may do, by one reading of the policy and the classification."""

import hashlib
import json
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property, lru_cache

from karhutla_dq.backends.routing import read_select
from karhutla_dq.errors import ConfigError, DataError, Refused, Status
from karhutla_dq.names import DEFAULT_CATALOG, TableName, quote
from karhutla_dq.project.policy import (
    APPROVER,
    AUDITOR,
    DEFAULT_ROLES,
    NO_POLICY,
    OPERATOR,
    RUNNER,
    Match,
    Policy,
    ResourceGroup,
    Right,
    Role,
    Subject,
    read_access_files,
)
from karhutla_dq.project.project import Project
from karhutla_dq.project.suites import SuiteFolder
from karhutla_dq.rules.suite import Suite
from karhutla_dq.warehouse.core.access.caller import Caller


@lru_cache(maxsize=16)
def _default_policy(catalogs: frozenset[str], tags: tuple[str, ...]) -> Policy:
    names = [quote(catalog) for catalog in sorted(catalogs)]
    reader = Role(catalogs=dict.fromkeys(names, ("read",)), select_only=True)
    loader = Role(catalogs=dict.fromkeys(names, ("read", "write")), unmask=tags)
    # The console shows issued reports. Under this policy they hold nothing that the operator could not read.
    held = [*DEFAULT_ROLES.items(), ("operator", AUDITOR)]
    return Policy(
        roles={
            "loader": loader,
            RUNNER: reader,
            "reporter": reader,
            OPERATOR: reader,
            APPROVER: reader,
            AUDITOR: Role(),
        },
        subjects=tuple(Subject(match=Match(user=user), roles=(role,)) for user, role in held),
    )


class NotGranted(Refused):
    """A refusal because the policy grants no such right."""

    def __init__(self, reason: str, table: TableName | None) -> None:
        super().__init__(Status.PERMISSION_DENIED, reason)
        self.table = table
        """The table that was refused, spelled as the caller wrote it."""


class Access:
    def __init__(self, project: Project, caller: Caller, roles: frozenset[str] | None = None) -> None:
        """With `roles`, it is what anyone who holds those may do."""
        try:
            policy, self.classification = read_access_files(project)
        except ConfigError as error:
            raise Refused(Status.PERMISSION_DENIED, f"All data is refused until this is fixed: {error}") from None
        self.caller = caller
        self.reached: set[TableName] = set()
        """The tables that the caller's statements were allowed to read. A refusal is audited as a read of them."""
        self.project = project
        self._written = policy or NO_POLICY
        self._is_default = self._written.extends is not None
        """True if the default users and roles apply."""
        self.policy = self._with_defaults(frozenset({DEFAULT_CATALOG}))
        self.roles = roles or frozenset(
            role
            for subject in self.policy.subjects
            if subject.match.matches(caller.identity, caller.claims)
            for role in subject.roles
        )
        self._held = {name: role for name, role in self.policy.roles.items() if name in self.roles}
        self._runs_suites_by_default = self._is_default and RUNNER in self.roles - self._written.roles.keys()

    @property
    def resource_group(self) -> tuple[str, ResourceGroup] | None:
        """The resource group of the caller's first role that has one, in the policy's order."""
        groups = (role.resource_group for role in self._held.values() if role.resource_group is not None)
        return next(((name, self.policy.resource_groups[name]) for name in groups), None)

    def holders_of(self, roles: Collection[str]) -> list["Access"]:
        """What each of the policy's subjects that has one of these roles may do."""
        held: dict[str, frozenset[str]] = {}
        for subject in self.policy.subjects:
            held[repr(subject.match)] = held.get(repr(subject.match), frozenset()).union(subject.roles)
        distinct = (each for each in dict.fromkeys(held.values()) if not each.isdisjoint(roles))
        return [Access(self.project, Caller(""), each) for each in distinct]

    def require_role(self, role: str) -> None:
        if role not in self.roles:
            raise self._denied(f"does not have the role {role}")

    def may_read(self, table: TableName) -> bool:
        return bool(self._granting("read", table.key))

    @property
    def may_read_anything(self) -> bool:
        """True if the caller has a read grant of any kind."""
        return any(right == "read" for role in self._held.values() for right, _ in role.grants)

    def require_read(self, table: TableName) -> None:
        if not self.may_read(table):
            raise self._denied(f"may not read {table}", table)

    def require_writer(self) -> None:
        """Refuses a caller with any select_only role, so a verifier who is also given `loader` cannot write."""
        for name, role in self._held.items():
            if role.select_only:
                raise Refused(
                    Status.PERMISSION_DENIED, f"{self.caller.identity} cannot write: the role {name} is select_only"
                )

    def require_write(self, scope: tuple[str, ...]) -> None:
        """Refuses unless the caller may write there. `scope` is the folded name of a table or a schema."""
        self.require_writer()
        if self.is_on_another_engine(scope[0]):
            reason = f"{scope[0]} is a catalog on another engine (config/sources.yaml). Write to it there"
            raise Refused(Status.PERMISSION_DENIED, reason)
        if not self._granting("write", scope):
            raise self._denied(f"may not write {'.'.join(scope)}", TableName(*scope) if len(scope) == 3 else None)

    def is_on_another_engine(self, catalog: str) -> bool:
        return catalog in self.project.sources or catalog in self.project.lakes

    def row_filters(self, table: TableName) -> tuple[str, ...]:
        """A row shows if it passes any of these. There are none if some role reads the whole table."""
        filters = [role.filter_on(table) for role in self._granting("read", table.key)]
        return tuple(filters) if all(filters) else ()

    def row_filtered(self, table: TableName) -> bool:
        return bool(self.row_filters(table))

    def sees_whole(self, table: TableName) -> bool:
        """True if the policy lets the caller read every row. The table need not exist."""
        return self.may_read(table) and not self.row_filtered(table)

    def unmasks(self, tag: str) -> bool:
        return any(tag in role.unmask for role in self._held.values())

    def suites_need(self, table: TableName, column: str, mask: str) -> bool:
        """Whether the default policy lifts this mask from a folded column, so that its verifier can run a rule."""
        return any(not rule.survives(column, mask) for suite in self._suites_of(table) for rule in suite.rules)

    @cached_property
    def digest(self) -> str:
        """A hash that changes whenever the caller's grants, masks or row filters may have."""
        tables = self._tables_with_suites if self.classification.tags else ()
        suites = [(str(table), suite.text) for table in tables for suite in self._suites_of(table)]
        return hashlib.sha256(json.dumps([self.policy_digest, suites]).encode()).hexdigest()

    @cached_property
    def policy_digest(self) -> str:
        """As `digest`, but it leaves out the masks that suites lift, and so reads no suite."""
        filtered = any(role.row_filters for role in self._held.values())
        # A token's own facts change with each token, and matter only if a filter reads them.
        used = " ".join(sql for role in self._held.values() for sql in role.row_filters.values())
        claims = {name: value for name, value in self.caller.claims.items() if filtered and f"claim.{name}" in used}
        facts = [self.caller.identity, repr(self._held), repr(self.classification.tags), self.classification.columns]
        if self._is_default:
            facts.append(repr(self._default_roles))
        return hashlib.sha256(json.dumps([facts, claims], sort_keys=True, default=str).encode()).hexdigest()

    def _with_defaults(self, catalogs: frozenset[str]) -> Policy:
        """The policy in force. Any default roles in it cover these catalogs."""
        written = self._written
        if not written.extends:
            return written
        default = _default_policy(catalogs, tuple(self.classification.tags))
        if written is NO_POLICY:
            return default
        roles, subjects = default.roles | written.roles, (*default.subjects, *written.subjects)
        return Policy.model_construct(roles=roles, subjects=subjects, resource_groups=written.resource_groups)

    def _denied(self, what: str, table: TableName | None = None) -> NotGranted:
        source = (
            "The project has no config/policy.yaml to grant it"
            if self._written is NO_POLICY
            else "See config/policy.yaml"
        )
        return NotGranted(f"{self.caller.identity} {what}. {source}", table)

    def _granting(self, right: Right, scope: tuple[str, ...]) -> list[Role]:
        # Finding a project's other catalogs means listing its files, which most requests can do without.
        roles = self._default_roles if self._is_default and scope[0] != DEFAULT_CATALOG else self._held.values()
        return [role for role in roles if role.may(right, scope)]

    @cached_property
    def declared_tables(self) -> set[TableName]:
        """The tables that have a suite or are in config/tables.yaml, and those of their splits. They need not exist."""
        tables: set[TableName] = set()
        with suppress(ConfigError):
            tables.update(self.project.suites.tables())
        with suppress(ConfigError):
            tables.update(self.project.tables, self.project.declared.split_from)
        return tables

    @cached_property
    def _default_roles(self) -> list[Role]:
        declared = (table.key[0] for table in self.declared_tables)
        catalogs = frozenset({DEFAULT_CATALOG, *declared, *self.project.sources, *self.project.lakes})
        policy = self._with_defaults(catalogs)
        return [policy.roles[name] for name in self._held]

    @cached_property
    def _suite_folder(self) -> SuiteFolder:
        return self.project.suites

    @cached_property
    def _tables_with_suites(self) -> dict[TableName, list[Suite] | None]:
        """Empty but for the default policy's verifier. A table's suites are None until they are read."""
        with suppress(ConfigError):
            return dict.fromkeys(self._suite_folder.tables() if self._runs_suites_by_default else ())
        return {}

    def _suites_of(self, table: TableName) -> list[Suite]:
        known = self._tables_with_suites
        if known.get(table, []) is None:
            with suppress(ConfigError):
                known[table] = [file.suite for file in self._suite_folder.of(table) if file.suite]
        return known.get(table) or []

    def queried_by_suites_of(self, table: TableName) -> set[TableName]:
        """For the default policy's verifier: the tables and views that its custom SQL and foreign keys name."""
        tables: set[TableName] = set()
        for sql in (sql for suite in self._suites_of(table) for rule in suite.rules for sql in rule.queries(table)):
            with suppress(DataError):
                tables |= read_select(self.project.sources, sql).tables
        return tables

    @cached_property
    def queried_by_suites(self) -> set[TableName]:
        """The same, of every table's suites."""
        return {name for table in self._tables_with_suites for name in self.queried_by_suites_of(table)}
