import pytest

from karhutla_dq_tests.backends.servers import PASSWORD, postgres_server
from karhutla_dq_tests.dbt.shop import OnDuckDB, OnPostgres


@pytest.fixture(scope="module", params=["duckdb", "postgres"])
def database(request, tmp_path_factory):
    """An empty database, and the folder `shop` for a dbt project that builds in it."""
    (folder := tmp_path_factory.mktemp("dbt") / "shop").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DBT_PROFILES_DIR", str(folder))
        if request.param == "duckdb":
            yield OnDuckDB(folder)
        else:
            patch.setenv("SHOP_PASSWORD", PASSWORD)
            with postgres_server() as server:
                # dbt's sessions are then in UTC, as the verifier's are.
                server.run("ALTER DATABASE postgres SET timezone = 'UTC'")
                yield OnPostgres(folder, server)
