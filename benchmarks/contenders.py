"""One validator on one workload, once: python -m benchmarks.contenders TOOL FORM FOLDER.

FORM is where it starts: duckdb, parquet, csv, delta, iceberg, polars or pandas. Reading is timed, and imports are not.
Each peer gets the rules that it has, in its own idiom, and answers with its counts of failing rows.
"""

import json
import os
import sys
from pathlib import Path

from benchmarks.harness import report

STATISTICS = {"mean": "avg", "stdev": "stddev_samp", "max": "max", "min": "min"}
KINDS = {
    "expect_table_row_count_to_be_between": "rows",
    "expect_column_values_to_not_be_null": "not_null",
    "expect_column_values_to_be_unique": "unique",
    "expect_compound_columns_to_be_unique": "compound",
    "expect_column_values_to_match_regex": "regex",
    "expect_column_values_to_be_in_set": "in_set",
    "expect_column_values_to_be_between": "between",
    "expect_column_value_lengths_to_be_between": "length",
    "expect_column_pair_values_a_to_be_greater_than_b": "greater",
    **{f"expect_column_{name}_to_be_between": name for name in STATISTICS},
}
LAKE_LIBRARIES = {"delta": ["deltalake"], "iceberg": ["pyiceberg.catalog", "pyiceberg.io.pyarrow"]}


class Job:
    def __init__(self, form, folder):
        self.form, self.path = form, str(Path(folder) / f"data.{form}")
        self.suite = json.loads((Path(folder) / "suite.json").read_text())
        self.rules = [(KINDS[rule["type"]], rule["kwargs"]) for rule in self.suite["expectations"]]
        self.frame = None
        # Polars would take a column of digits for numbers.
        self.as_text = {a["column"]: str for kind, a in self.rules if kind == "regex"}
        for library in LAKE_LIBRARIES.get(form, ()):
            __import__(library)
        if form in ("polars", "pandas"):
            self.frame = __import__(form).read_parquet(Path(folder) / "data.parquet")

    def polars(self):
        import polars as pl

        if self.form == "csv" and os.environ.get("TYPES_GIVEN"):
            return pl.read_csv(self.path, schema=pl.read_parquet_schema(self.path.replace(".csv", ".parquet")))
        if self.form == "csv":
            return pl.read_csv(self.path, try_parse_dates=True, schema_overrides=self.as_text)
        if self.form == "delta":
            return pl.read_delta(self.path)
        if self.form == "iceberg":
            return pl.scan_iceberg(str(max(Path(self.path).glob("metadata/*.metadata.json")))).collect()
        if self.form == "pandas":
            return pl.from_pandas(self.frame)
        return pl.read_parquet(self.path) if self.frame is None else self.frame

    def duckdb(self):
        import duckdb

        if self.form == "duckdb":
            return duckdb.connect(self.path, read_only=True)
        connection = duckdb.connect()
        if self.frame is None:
            kind = "TABLE" if self.form == "csv" else "VIEW"
            return connection.execute(f"CREATE {kind} orders AS FROM '{self.path}'")
        return connection.register("orders", self.frame)


def ends(arguments):
    return arguments.get("min_value", -(10**9)), arguments.get("max_value", 10**9)


def broken_rows(kind, a):
    column, (low, high) = a.get("column"), ends(a)
    return {
        "not_null": f"{column} IS NULL",
        "regex": f"NOT regexp_matches({column}, '{a.get('regex')}')",
        "in_set": f"{column} NOT IN ({', '.join(map(repr, a.get('value_set', ())))})",
        "between": f"{column} NOT BETWEEN {low} AND {high}",
        "length": f"length({column}) NOT BETWEEN {low} AND {high}",
        "greater": f"NOT {a.get('column_A')} > {a.get('column_B')}",
    }[kind]


def karhutla(job):
    import pkgutil
    from importlib import import_module

    import karhutla_dq

    for name in ("numpy", "pyarrow.parquet", "pyarrow.csv", "karhutla_dq.engine.local", "karhutla_dq.project.project"):
        import_module(name)
    # It imports these when it first needs them.
    for package in map(
        import_module,
        (
            "karhutla_dq.readers",
            "karhutla_dq.engine",
            "karhutla_dq.engine.fast",
            "karhutla_dq.sql",
            "karhutla_dq.rules.types",
        ),
    ):
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            if not module.name.endswith((".lakes", ".objects")):  # never needed here, and they bring pandas
                import_module(module.name)

    def run():
        validation = karhutla_dq.validate(job.path if job.frame is None else job.frame, job.suite)
        assert not any(result.error for result in validation.results), validation.to_json_dict()
        return [result.result.get("unexpected_count") for result in validation.results]

    return run


def gx_on(frame, suite):
    import great_expectations as gx

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    asset = context.data_sources.add_pandas("p").add_dataframe_asset("a")
    batch = asset.add_batch_definition_whole_dataframe("b").get_batch({"dataframe": frame})
    return batch.validate(gx.ExpectationSuite(**suite), result_format="SUMMARY")


def gx(job):
    import duckdb  # noqa: F401
    import great_expectations  # noqa: F401

    def run():
        frame = job.frame if job.form == "pandas" else job.duckdb().sql("FROM orders").df()
        return [result.result.get("unexpected_count") for result in gx_on(frame, job.suite).results]

    return run


def soda_contract(job):
    columns, table = {}, []
    for index, (kind, a) in enumerate(job.rules):
        low, high = ends(a)
        name, body = {
            "rows": ("row_count", {}),
            "not_null": ("missing", {}),
            "unique": ("duplicate", {}),
            "compound": ("duplicate", {"columns": a.get("column_list")}),
            "regex": ("invalid", {"valid_format": {"regex": a.get("regex"), "name": "format"}}),
            "in_set": ("invalid", {"valid_values": a.get("value_set")}),
            "between": ("invalid", {"valid_min": low, "valid_max": high}),
            "length": ("invalid", {"valid_min_length": low, "valid_max_length": high}),
            "greater": ("failed_rows", {"expression": broken_rows("greater", a)}),
        }.get(kind, ("metric", {"threshold": {"must_be_less_than_or_equal": high}}))
        if name == "metric":
            body["expression"] = f"{STATISTICS[kind]}({a['column']})"
        checks = columns.setdefault(a["column"], []) if "column" in a and name != "metric" else table
        checks.append({name: body | {"qualifier": f"q{index}"}})
    listed = [{"name": name, "checks": checks} for name, checks in columns.items()]
    return {"dataset": "w/main/orders", "checks": table, "columns": listed}


def soda_source(job):
    return {"type": "duckdb", "name": "w", "connection": {"database": job.path, "read_only": True}}


def soda(job):
    import logging

    from soda_core.common.yaml import ContractYamlSource, DataSourceYamlSource
    from soda_core.contracts.contract_verification import ContractVerificationSession

    logging.disable(logging.CRITICAL)

    def run():
        session = ContractVerificationSession.execute(
            contract_yaml_sources=[ContractYamlSource.from_str(json.dumps(soda_contract(job)))],
            data_source_yaml_sources=[DataSourceYamlSource.from_str(json.dumps(soda_source(job)))],
        )
        counts = [
            check.threshold_value for each in session.contract_verification_results for check in each.check_results
        ]
        assert len(counts) == len(job.rules) and None not in counts
        return counts

    return run


def pointblank(job):
    """It has no rule for a range of row counts, a minimum or a maximum."""
    import ibis
    import pointblank as pb
    import polars  # noqa: F401

    def run():
        stored = job.form == "duckdb"
        plan = pb.Validate(ibis.duckdb.connect(job.path, read_only=True).table("orders") if stored else job.polars())
        for kind, a in job.rules:
            column, (low, high) = a.get("column"), ends(a)
            match kind:
                case "not_null":
                    plan.col_vals_not_null(column)
                case "unique" | "compound":
                    plan.rows_distinct(columns_subset=a.get("column_list", column))
                case "regex":
                    plan.col_vals_regex(column, a["regex"], na_pass=True)
                case "in_set":
                    plan.col_vals_in_set(column, a["value_set"])
                case "between":
                    plan.col_vals_between(column, low, high, na_pass=True)
                case "length":
                    plan.col_vals_str_len(column, low, high, na_pass=True)
                case "greater":
                    plan.col_vals_gt(a["column_A"], pb.col(a["column_B"]))
                case "mean" | "stdev":
                    (plan.col_avg_lt if kind == "mean" else plan.col_sd_lt)(column, high)
        return list(plan.interrogate(collect_extracts=False, collect_tbl_checked=False).n_failed().values())

    return run


def dataframely(job):
    import dataframely as dy
    import polars as pl

    def holds(kind, a):
        column = pl.col(a.get("column", "*"))
        match kind:
            case "rows":
                return pl.len().is_between(*ends(a))
            case "not_null":
                return column.is_not_null()
            case "unique" | "compound":
                return (column if kind == "unique" else pl.struct(a["column_list"])).is_unique()
            case "regex":
                return column.str.contains(a["regex"])
            case "in_set":
                return column.is_in(a["value_set"])
            case "greater":
                return pl.col(a["column_A"]) > pl.col(a["column_B"])
            case "length" | "between":
                return (column if kind == "between" else column.str.len_chars()).is_between(*ends(a))
        return getattr(column, kind.replace("stdev", "std"))().is_between(*ends(a))

    def run():
        frame = job.polars()
        body = {name: dy.Any() for name in frame.columns}
        body |= {f"r{i}": dy.rule()(lambda cls, test=holds(*rule): test) for i, rule in enumerate(job.rules)}  # noqa: B008
        return list(type(dy.Schema)("Rules", (dy.Schema,), body).filter(frame)[1].counts().values())

    return run


def pandera(job):
    """On Polars, where it is quickest. It gets only the everyday rules, and raises if a row breaks one."""
    import pandera.polars as pa

    def run():
        columns = {a["column"]: {"nullable": True, "checks": []} for _, a in job.rules}
        for kind, a in job.rules:
            column = columns[a["column"]]
            match kind:
                case "not_null":
                    column["nullable"] = False
                case "unique":
                    column["unique"] = True
                case _:
                    column["checks"].append(
                        pa.Check.isin(a["value_set"]) if kind == "in_set" else pa.Check.in_range(*ends(a))
                    )
        schema = pa.DataFrameSchema({name: pa.Column(**column) for name, column in columns.items()})
        schema.validate(job.polars(), lazy=True)
        return []

    return run


def kontra(job):
    """It reads files itself, and gets only the everyday rules. Without `tally` it stops at a rule's first bad row."""
    import kontra
    import polars  # noqa: F401

    def rule(kind, a):
        if kind == "in_set":
            return kontra.rules.allowed_values(a["column"], a["value_set"])
        if kind == "between":
            return kontra.rules.range(a["column"], *ends(a))
        return getattr(kontra.rules, kind)(a["column"])

    def run():
        data = job.path if job.frame is None else job.frame
        result = kontra.validate(data, rules=[rule(*each) for each in job.rules], tally=True, save=False)
        assert len(result.rules) == len(job.rules)
        return [each.failed_count for each in result.rules]

    return run


def plain_sql(job):
    """What an engineer would write: one scan, and a GROUP BY for each key."""
    import duckdb  # noqa: F401

    def run():
        connection, terms, counts = job.duckdb(), ["count(*)"], []
        for kind, a in job.rules:
            if kind in ("unique", "compound"):
                key = ", ".join(a.get("column_list") or [a["column"]])
                groups = f"SELECT count(*) AS n FROM orders GROUP BY {key} HAVING n > 1"
                counts += connection.execute(f"SELECT sum(n) FROM ({groups})").fetchall()[0]
            elif kind != "rows":
                statistic = STATISTICS.get(kind)
                terms.append(f"{statistic}({a['column']})" if statistic else f"count_if({broken_rows(kind, a)})")
        return [*connection.execute(f"SELECT {', '.join(terms)} FROM orders").fetchall()[0], *counts]

    return run


if __name__ == "__main__":
    tool, *where = sys.argv[1:]
    report(globals()[tool](Job(*where)))
