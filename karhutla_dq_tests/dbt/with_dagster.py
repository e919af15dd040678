"""A code location with real dagster-dbt and a translator of its own. It builds one model, and prints what it saw."""

import json
import site
import sys
from pathlib import Path


def main(environment, shop, quality):
    site.addsitedir(str(next(environment.glob("lib/*/site-packages"))))
    import dagster as dg
    from dagster_dbt import DagsterDbtTranslator, DbtCliResource, dbt_assets

    from karhutla_dq.orchestration import build_definitions

    class Prefixed(DagsterDbtTranslator):
        def get_asset_key(self, dbt_resource_props):
            return super().get_asset_key(dbt_resource_props).with_prefix("shop")

    @dbt_assets(manifest=shop / "target/manifest.json", dagster_dbt_translator=Prefixed())
    def models(context: dg.AssetExecutionContext, dbt: DbtCliResource):
        yield from dbt.cli(["build"], context=context).stream()

    dbt = DbtCliResource(project_dir=str(shop), dbt_executable=str(environment / "bin/dbt"))
    one = dg.define_asset_job(
        "one",
        dg.AssetSelection.assets(["shop", "remarks"]) | dg.AssetSelection.checks_for_assets(["shop", "raw", "notes"]),
    )
    defs = dg.Definitions.merge(
        dg.Definitions(assets=[models], jobs=[one], resources={"dbt": dbt}),
        build_definitions(quality, dbt_assets=[models]),
    )
    dg.Definitions.validate_loadable(defs)
    graph = defs.resolve_asset_graph()
    evaluations = defs.resolve_job_def("one").execute_in_process().get_asset_check_evaluations()
    seen = {
        "assets": [key.to_user_string() for key in graph.get_all_asset_keys()],
        "checks": [key.to_user_string() for key in graph.asset_check_keys],
        "report_needs": [key.to_user_string() for key in graph.get(dg.AssetKey(["reports", "overview"])).parent_keys],
        "passed": {each.asset_check_key.to_user_string(): each.passed for each in evaluations},
    }
    print(json.dumps(seen))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
