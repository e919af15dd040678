"""What workspace.yaml and `dg dev` load: the project in KARHUTLA_PROJECT, or else in the current folder."""

import os

from karhutla_dq.orchestration.build import ROLES, build_definitions

defs = build_definitions(
    os.environ.get("KARHUTLA_PROJECT", "."),
    roles=os.environ.get("KARHUTLA_ROLES", "").replace(",", " ").split() or tuple(ROLES),
)
