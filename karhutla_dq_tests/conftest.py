import os

from hypothesis import HealthCheck, settings

import karhutla_dq  # noqa: F401  (turns off the dependencies' telemetry)

pytest_plugins = ["karhutla_dq_tests.projects", "karhutla_dq_tests.warehouses"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A developer's own warehouse must never be the one under test, nor their lineage collector hear of it.
for name in [name for name in os.environ if name.startswith(("KARHUTLA_", "OPENLINEAGE_"))]:
    del os.environ[name]
os.environ["OPENLINEAGE_DISABLED"] = "true"
