import pytest

from karhutla_dq.client.reports import gate
from karhutla_dq.errors import SuiteError
from karhutla_dq.formats.registry import read_rule
from karhutla_dq.names import TableName
from karhutla_dq_tests.projects import rule

GOOD = rule("column_values_to_be_in_set", {"name": "good"}, column="state", value_set=["ok"])


def split(shop, aside, valid, kind, rows=100, name="balance", **quarantine):
    """The last row is set aside, and its balance is `aside`. Returns the result of the rule on the rate."""
    shop.configure(GOOD, quarantine=quarantine)
    shop.load(f"""
        SELECT range AS id, if(range = {rows - 1}, 'bad', 'ok') AS state,
               if(state = 'bad', ({aside})::{kind}, ({valid})::{kind}) AS {name} FROM range({rows})""")
    shop.split()
    return shop.validate()["quarantine_rate"]


def test_one_row_that_holds_most_of_the_money_cannot_be_set_aside(shop):
    result = split(shop, "9801", "1", "DECIMAL(18,2)")
    assert (result["success"], result["result"]["amount"], result["result"]["observed_value"]) == (
        False,
        "balance",
        0.99,
    )
    shop.validate("@orders")
    problems = gate(shop.warehouse.connect("reporter"), [shop.name("@orders_valid")]).problems
    assert any("amount balance" in problem.message for problem in problems)
    assert split(shop, "9801", "1", "DECIMAL(18,2)", amounts=[])["success"]


@pytest.mark.parametrize(
    ("aside", "valid", "kind", "named", "passes"),
    [
        ("-9801", "1", "DECIMAL(18,2)", False, False),
        ("1", "if(range % 2 = 0, 1, -1)", "DECIMAL(18,2)", False, True),
        ("NULL", "1", "DECIMAL(18,2)", False, True),
        ("1", "NULL", "DECIMAL(18,2)", False, False),
        ("0", "0", "DECIMAL(18,2)", False, True),
        ("9801", "1", "BIGINT", False, False),
        ("9801", "1", "DOUBLE", False, False),
        ("9801", "1", "BIGINT", True, False),
        ("'NaN'", "1", "DOUBLE", True, True),
        ("9801", "if(range = 0, 'NaN'::DOUBLE, 1)", "DOUBLE", True, False),
        ("9801", "if(range = 0, 'inf'::DOUBLE, 1)", "DOUBLE", True, False),
        ("'-inf'", "1", "DOUBLE", True, False),
        ("'9801.00'", "if(range = 0, 'N/A', '1.00')", "VARCHAR", False, False),
        ("'Rp 9,801.00'", "'1.00'", "VARCHAR", False, False),
        ("'Rp 1.00'", "'1.00'", "VARCHAR", False, True),
        ("'N/A'", "'1.00'", "VARCHAR", False, True),
        ("'1,000.00'", "'1,000.00'", "VARCHAR", False, True),
        ("'99999999999'", "'42'", "VARCHAR", False, False),
    ],
)
def test_an_amounts_share_is_by_absolute_value_and_no_odd_value_hides_it(shop, aside, valid, kind, named, passes):
    result = split(shop, aside, valid, kind, **({"amounts": ["BALANCE"]} if named else {}))
    assert (result["success"], result["error"]) == (passes, None)


@pytest.mark.parametrize(("name", "kind"), [("account", "VARCHAR"), ("account", "BIGINT"), ("balance_id", "BIGINT")])
def test_a_code_of_digits_is_no_amount(shop, name, kind):
    assert split(shop, "'99999999999'", "'0042'", kind, name=name)["success"]


def test_a_share_of_exactly_the_limit_passes(shop):
    assert split(shop, "0.1", "0.1", "DECIMAL(18,2)", rows=20)["success"]


def test_an_amount_that_is_misspelled_or_is_no_number_fails(shop):
    assert split(shop, "1", "1", "INT", amounts="balanse")["error"] == "missing_column"
    assert split(shop, "true", "true", "BOOLEAN", amounts="balance")["error"] == "wrong_type"


def test_the_share_must_also_hold_on_the_newest_day(shop):
    shop.configure(GOOD, partition={"column": "day", "start": "2024-01-01"})
    shop.load("""
        SELECT DATE '2024-01-01' + (range // 100)::INT AS day, if(range = 999, 'bad', 'ok') AS state,
               if(range = 999, 11, 1)::DECIMAL(9,2) AS balance FROM range(1000)""")
    shop.split()
    assert shop.validate()["quarantine_rate"]["result"]["observed_value"] == 0.1


def test_a_result_that_knows_nothing_of_amounts_is_not_of_this_rule(shop):
    shop.configure(GOOD)
    files = shop.warehouse.project.suites.of(TableName.parse(shop.name("@orders_valid")))
    (rate,) = (each for file in files for each in file.suite.rules if each.name == "quarantine_rate")
    assert read_rule(rate.config, custom=()).digest == rate.digest
    older = {name: value for name, value in rate.config["kwargs"].items() if name != "amounts"}
    with pytest.raises((SuiteError, ValueError), match="amounts"):
        read_rule(rate.config | {"kwargs": older}, custom=())
