"""Small Koality configs, run in this process."""

from datetime import date

from karhutla_dq.engine.koality.database import open_database
from karhutla_dq.engine.koality.run import run_checks
from karhutla_dq.formats.koality.config import parse_config

TODAY = date(2026, 3, 10)


def check(kind, column=None, **more):
    return {"check_type": f"{kind}Check", **({"check_column": column} if column else {}), **more}


def config(*checks, setup="", accessor="", bundle=None, **defaults):
    bundles = [{"name": "b", "defaults": bundle or {}, "checks": list(checks)}]
    root = {"name": "test", "database_setup": setup, "database_accessor": accessor}
    return root | {"defaults": defaults, "check_bundles": bundles}


def day(value="yesterday", column="d", **more):
    return {"day": {"column": column, "value": value, "type": "date", **more}}


def where(column, operator, value, **more):
    return {"f": {"column": column, "operator": operator, "value": value, **more}}


def results(setup, *checks, show=None, **defaults):
    """The checks run on the table `t`, unless they name another."""
    read = parse_config(config(*checks, **{"table": "t"} | defaults), "checks.yaml")
    with open_database(setup, "", show) as database:
        return run_checks(read, database, TODAY)


def outcomes(setup, *checks, **defaults):
    return [(each.status, each.value) for each in results(setup, *checks, **defaults)]
