"""The names and arguments of GX 0.x. An argument that would change the answer is honoured or refused by name."""

from typing import Any

_KEYS = {
    "expectation_suite_name": "name",
    "expectation_type": "type",
    "ge_cloud_id": "id",
    "evaluation_parameters": "suite_parameters",
}
_WITHOUT_MEANING = {
    "data_asset_name",
    "data_asset_type",
    "execution_engine_type",
    "success_on_last_run",
    "expectation_context",
}
_TYPES = {
    "expect_column_pair_values_A_to_be_greater_than_B": "expect_column_pair_values_a_to_be_greater_than_b",
    "expect_multicolumn_values_to_be_unique": "expect_select_column_values_to_be_unique_within_record",
}
# These shape only the result or GX's own bookkeeping.
_DROPPED = {"batch_id", "catch_exceptions", "include_config", "library_metadata", "output_strftime_format", "meta"}
_REFUSED_IF_SET = {
    "allow_cross_type_comparisons": "convert the column to one type instead",
    "auto": "write the thresholds into the suite instead",
    "profiler_config": "write the thresholds into the suite instead",
    "windows": "it needs GX Cloud's history",
}


def upgrade_keys(written: Any) -> Any:
    """Renames the 0.x keys of a suite, or of one of its rules, to those of 1.x."""
    if not isinstance(written, dict):
        return written
    upgraded = {_KEYS.get(key, key): value for key, value in written.items() if key not in _WITHOUT_MEANING}
    for old, new in _KEYS.items():
        if old in written and new in written:
            if written[old] and written[new] and written[old] != written[new]:
                raise ValueError(f"{old} and {new} disagree: keep only {new}")
            upgraded[new] = written[new] or written[old]
    return upgraded


def upgrade_type(name: str) -> str:
    return _TYPES.get(name, name)


def upgrade_arguments(type_name: str, written: dict[str, Any]) -> dict[str, Any]:
    for name, advice in _REFUSED_IF_SET.items():
        if written.get(name):
            raise ValueError(f"the argument {name} is not supported: {advice}")
    arguments = {name: value for name, value in written.items() if name not in _DROPPED and name not in _REFUSED_IF_SET}
    if not arguments.get("parse_strings_as_datetimes"):
        arguments.pop("parse_strings_as_datetimes", None)
    if arguments.get("ignore_row_if") in ("never", "neither"):
        arguments["ignore_row_if"] = "neither" if "_pair_" in type_name else "never"
    return arguments
