from karhutla_dq.rules.types import TYPES


def test_every_type_of_gx_is_declared_with_all_its_arguments():
    from great_expectations.expectations.registry import _registered_expectations

    bookkeeping = {"id", "meta", "notes", "description", "severity", "rendered_content", "result_format"}
    bookkeeping |= {"catch_exceptions", "windows", "batch_id", "condition_parser", "library_metadata"}
    core = {name: kind for name, kind in _registered_expectations.items() if kind.__module__.startswith("great_")}
    assert len(core) == 59
    for name, kind in core.items():
        assert set(kind.__fields__) - bookkeeping <= set(TYPES[name].model_fields), name
