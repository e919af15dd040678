import os
import signal

import pytest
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

# A shell's background job ignores SIGINT, and so would the commands that tests interrupt. Undoing that in `preexec_fn`
# would fork, and gRPC's threads can abort a forked child before it starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


# First, since pytest would otherwise skip a test that found no cases to take as its parameters.
@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    from karhutla_dq_tests.projects import reference_cases  # a plugin, which pytest must import first

    for marker in item.iter_markers("reference_cases"):
        reference_cases(*marker.args)
