"""Manifests written by hand, with only the keys that are read."""

import json


def model(name, sql, *reads, materialized="table", kind="model", config=None, **more):
    node = {"unique_id": f"{kind}.p.{name}", "resource_type": kind, "name": name, "package_name": "p", "alias": name}
    place = {"database": "db", "schema": "main", "relation_name": f'"db"."main"."{name}"'}
    settings = {"config": {"materialized": materialized, **(config or {})}, "raw_code": sql}
    return node | place | settings | {"depends_on": {"nodes": [each["unique_id"] for each in reads]}} | more


def source(name, **more):
    return model(name, "", kind="source", config={}, source_name="raw", identifier=name) | {"config": {}} | more


def singular(name, sql, *reads, config=None, **more):
    return model(name, sql, *reads, materialized="test", kind="test", config=config, **more)


def generic(name, test, subject, *others, config=None, compiled_code=None, **arguments):
    package, _, test = test.rpartition(".")
    metadata = {"name": test, "namespace": package or None, "kwargs": arguments}
    facts = {"test_metadata": metadata, "attached_node": subject["unique_id"], "compiled_code": compiled_code}
    return singular(name, "{{ test(**_dbt_generic_test_kwargs) }}", subject, *others, config=config, **facts)


def manifest(*nodes, adapter="duckdb", version="manifest/v12", macros=()):
    metadata = {"dbt_schema_version": f"schemas/dbt/{version}.json", "adapter_type": adapter, "project_name": "p"}
    sections = {"nodes": {}, "sources": {}, "exposures": {}}
    for node in nodes:
        sections["sources" if node["resource_type"] == "source" else "nodes"][node["unique_id"]] = node
    own = {name: {"name": name, "package_name": "p"} for name in macros}
    return json.dumps({"metadata": metadata, **sections, "macros": own})


def project_files(*nodes, settings=None, **more):
    dbt = {"manifest": "manifest.json", "duckdb": "db.duckdb", **(settings or {})}
    return {"config/project.yaml": {"dbt": dbt}, "manifest.json": manifest(*nodes, **more)}
