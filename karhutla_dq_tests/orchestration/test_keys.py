import re

import dagster as dg
import pytest
from hypothesis import given
from hypothesis import strategies as st

from karhutla_dq.errors import ConfigError
from karhutla_dq.names import TableName
from karhutla_dq.orchestration.keys import op_name, table_key, table_of
from karhutla_dq.project.check_names import check_names

# Few letters, so that near misses are common.
parts = st.text("aAX_.- é2D", min_size=1, max_size=4)
tables = st.builds(TableName, parts, parts, parts)


def test_a_plain_table_keeps_its_name_whatever_its_case():
    assert table_key("Warehouse.main.STG__orders") == dg.AssetKey(["warehouse", "main", "stg__orders"])


@given(st.sets(tables, max_size=30))
def test_different_tables_never_share_a_key_an_input_or_an_op(names):
    keys = [table_key(name) for name in names]
    assert [table_of(key) for key in keys] == list(names)
    assert all(re.fullmatch(r"\w+", part, re.ASCII) for key in keys for part in key.path)
    assert len({key.to_python_identifier() for key in keys}) == len({op_name("load", key) for key in keys}) == len(keys)


def test_underscores_cannot_move_across_the_parts_of_a_name():
    names = ["w.a__b.c", "w.a.b__c", "w.a_.b", "w.a._b", "w_.a.b", "w._a.b"]
    assert len({table_key(name).to_python_identifier() for name in names}) == len(names)


@given(st.lists(st.tuples(parts) | st.tuples(parts, parts), unique=True, max_size=30))
def test_different_rules_never_share_a_check_name(rules):
    names = check_names(rules)
    assert len(set(names)) == len(rules)
    assert all(re.fullmatch(r"\w+", name, re.ASCII) for name in names)


def test_a_check_keeps_its_name_when_a_look_alike_is_added():
    assert check_names([("a_b",), ("amount is positive",)]) == ["a_b", "amount_is_positive"]
    assert check_names([("a.b",), ("a_b",)])[1] == "a_b"


def test_a_key_that_is_no_table_says_how_to_make_it_one():
    with pytest.raises(ConfigError, match=r"key=table_key\('warehouse.main.orders'\)"):
        table_of(dg.AssetKey("orders"))
