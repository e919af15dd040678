"""What workspace.yaml and `dg dev` load: the project in KARHUTLA_PROJECT, or else in the current folder."""

from karhutla_dq import environment
from karhutla_dq.orchestration.build import ROLES, build_definitions

defs = build_definitions(
    environment.PROJECT.value,
    roles=environment.ROLES.value.replace(",", " ").split() or tuple(ROLES),
)
