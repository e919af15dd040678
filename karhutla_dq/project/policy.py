"""config/policy.yaml: whatever it does not grant is denied."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, StrictInt, StrictStr, StringConstraints, field_validator, model_validator

from karhutla_dq.config_files import Duration, Table
from karhutla_dq.errors import ConfigError
from karhutla_dq.names import TableName, did_you_mean, fold, split_name
from karhutla_dq.project.classification import Classification
from karhutla_dq.project.project import Project
from karhutla_dq.rules.quarantine import parts_of, source_of
from karhutla_dq.strict import Strict

Right = Literal["read", "write"]

RUNNER, AUDITOR, OPERATOR, APPROVER = "dq_runner", "auditor", "operator", "approver"
"""The roles whose names mean something to the warehouse."""
DEFAULT_ROLES = {
    "loader": "loader",
    "verifier": RUNNER,
    "reporter": "reporter",
    "operator": OPERATOR,
    "approver": APPROVER,
}
"""The local users of a project that has no policy, each with its role."""
_SPACE_SEPARATED = ("scope", "scp")
"""The claims in which OAuth lists several values as one text."""


class ResourceGroup(Strict):
    """Each query, write and action takes one place in its caller's group until it ends."""

    max_concurrent: int = Field(default=4, ge=1)
    """How many calls may run at once. Further ones wait in order."""
    queue_size: int = Field(default=16, ge=0)
    """How many calls may wait. Further ones are refused."""
    queue_timeout: Duration = timedelta(seconds=60)
    """How long a call may wait before it is refused."""
    timeout: Duration | None = None
    """How long a call may run. By default, `KARHUTLA_CALL_TIMEOUT` decides."""


class Role(Strict):
    """The grants and `unmask` of a caller's roles add up. A row shows if any role that may read its table shows it."""

    catalogs: dict[str, tuple[Right, ...]] = Field(default_factory=dict)
    """The rights on each catalog, schema or table, as in `{ warehouse.main: [read] }`. `write` does not include
    `read`."""
    select_only: bool = False
    """Bars every write, even one that another of the caller's roles allows."""
    resource_group: str | None = None
    """The resource group of its calls. A caller with several gets that of the first role in the file."""
    unmask: tuple[str, ...] = ()
    """The tags, from `classification.yaml`, whose real values the role sees."""
    row_filters: dict[Table, Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]] = Field(
        default_factory=dict
    )
    """For each of these tables, an SQL condition that chooses the rows that the role sees. `{{claim.NAME}}` in it
    stands for a value from the caller's OIDC token."""

    @cached_property
    def grants(self) -> frozenset[tuple[Right, tuple[str, ...]]]:
        grants: set[tuple[Right, tuple[str, ...]]] = set()
        for name, rights in self.catalogs.items():
            try:
                scope = tuple(map(fold, split_name(name)))
            except ConfigError:
                scope = ()
            if not 1 <= len(scope) <= 3 or "*" in scope:
                raise ValueError(f"catalogs: {name!r} must be a catalog, catalog.schema or catalog.schema.table")
            grants.update((right, scope) for right in rights)
        return frozenset(grants)

    def may(self, right: Right, scope: tuple[str, ...]) -> bool:
        """True if the role has this right on `scope`, the folded name of a table or a schema."""
        return any((right, scope[:length]) in self.grants for length in range(1, len(scope) + 1))

    def filter_on(self, table: TableName) -> str:
        """The role's row filter on a table, as SQL, or empty text if it has none.

        A split's tables also get their source's filter. The source is found by name, so no edit of tables.yaml
        lifts the filter.
        """
        held = [self.row_filters[name] for name in (source_of(table), table) if name and name in self.row_filters]
        return " AND ".join(f"({condition}\n)" for condition in held) if len(held) > 1 else "".join(held)

    @field_validator("row_filters", mode="before")
    @classmethod
    def _one_filter_a_table(cls, filters: Any) -> Any:
        if isinstance(filters, dict) and len({fold(str(name)).replace('"', "") for name in filters}) < len(filters):
            raise ValueError("a table appears twice; join its filters with AND")
        return filters

    @model_validator(mode="after")
    def _filters_have_grants(self) -> Self:
        _ = self.grants
        for table in self.row_filters:
            if not self.may("read", table.key):
                raise ValueError(f"row_filters: this role has no read grant on {table}, so its filter would do nothing")
        return self


class Match(Strict):
    """Give `user`, or else `claim` and `equals`."""

    user: str | None = None
    """The name of a local user, whose token comes from `karhutla-dq token`."""
    claim: str | None = None
    """A claim of an OIDC token, such as `groups`. A dotted name, such as `realm_access.roles`, reaches a nested one."""
    equals: StrictStr | StrictBool | StrictInt | None = None
    """The value that the claim must have or, if it is a list, hold."""

    @model_validator(mode="after")
    def _user_or_claim(self) -> Self:
        if (self.user is None) == (self.claim is None) or (self.claim is None) != (self.equals is None):
            raise ValueError("write {user: NAME} for a local user, or {claim: NAME, equals: VALUE} for an OIDC one")
        return self

    def matches(self, identity: str, claims: Mapping[str, Any]) -> bool:
        if self.claim is None:
            return identity == f"local:{self.user}"
        held = claim_value(claims, self.claim) if identity.startswith("oidc:") else None
        if self.claim in _SPACE_SEPARATED and isinstance(held, str):
            held = [held, *held.split()]
        values = held if isinstance(held, list) else [held]
        return any(type(value) is type(self.equals) and value == self.equals for value in values)


def claim_value(claims: Mapping[str, Any], name: str) -> Any:
    """The claim of that exact name, or else the nested one, as in `realm_access.roles`. None if there is neither."""
    if name in claims:
        return claims[name]
    value: Any = claims
    for step in name.split("."):
        value = value.get(step) if isinstance(value, Mapping) else None
    return value


class Subject(Strict):
    """Gives roles to one user, or to everyone whose token has a certain claim."""

    match: Match
    """Whom the entry is for."""
    roles: tuple[str, ...]
    """The roles that they get."""


class Policy(Strict):
    """Who may do what. Whatever it does not grant is denied. With no such file there are five default users."""

    extends: Literal["default"] | None = None
    """Keeps the default users and roles, which this file otherwise replaces. A role of the same name here takes the
    place of the default one."""
    roles: dict[str, Role] = Field(default_factory=dict)
    """The roles, by name. The names `dq_runner` (the verifier), `approver`, `auditor` and `operator` also carry those
    powers."""
    subjects: tuple[Subject, ...] = ()
    """Who has which roles. A caller has the roles of every entry that matches."""
    resource_groups: dict[str, ResourceGroup] = Field(default_factory=dict)
    """Named limits on how many calls may run at once, and for how long."""

    @property
    def role_names(self) -> list[str]:
        return list(dict.fromkeys([*((*DEFAULT_ROLES.values(), AUDITOR) if self.extends else ()), *self.roles]))

    @cached_property
    def filtered_tables(self) -> frozenset[TableName]:
        named = {table for role in self.roles.values() for table in role.row_filters}
        return frozenset(named.union(*map(parts_of, named)))

    def unknown_tags(self, classification: Classification) -> Iterator[tuple[str, str]]:
        """Yields a role's name and a message for each `unmask` that names a tag that does not exist."""
        for name, role in self.roles.items():
            for tag in role.unmask:
                if tag not in classification.tags:
                    yield (
                        name,
                        f"config/classification.yaml has no tag {tag!r}.{did_you_mean(tag, classification.tags)}",
                    )

    @model_validator(mode="after")
    def _names_are_known(self) -> Self:
        for place, subject in enumerate(self.subjects):
            for name in subject.roles:
                if name not in self.role_names:
                    raise ValueError(
                        f"subjects > {place}: there is no role {name!r}.{did_you_mean(name, self.role_names)}"
                    )
        for name, role in self.roles.items():
            if (group := role.resource_group) is not None and group not in self.resource_groups:
                hint = did_you_mean(group, self.resource_groups)
                raise ValueError(f"roles > {name}: there is no resource group {group!r}.{hint}")
        return self


NO_POLICY = Policy.model_construct(extends="default")
"""What a project with no config/policy.yaml has."""


def local_users(project: Project) -> list[str]:
    policy = project.config("policy", Policy) or NO_POLICY
    named = (subject.match.user for subject in policy.subjects if subject.match.user is not None)
    return list(dict.fromkeys([*(DEFAULT_ROLES if policy.extends else ()), *named]))


def read_access_files(project: Project) -> tuple[Policy | None, Classification]:
    """Both files as they are now, checked against each other. The policy is None if the project has none."""
    policy = project.config("policy", Policy)
    classification = project.config("classification", Classification) or Classification()
    for role, cause in policy.unknown_tags(classification) if policy else ():
        raise ConfigError(f"config/policy.yaml: roles > {role} > unmask: {cause}")
    return policy, classification
