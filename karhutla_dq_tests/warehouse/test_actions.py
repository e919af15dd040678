import pytest

from karhutla_dq.errors import Code, Refused
from karhutla_dq.protocol.gate import AskGate
from karhutla_dq.protocol.reference import declared_actions


@pytest.fixture(scope="module")
def unconfigured(module_warehouse):
    return module_warehouse()


@pytest.mark.parametrize("action", declared_actions(), ids=lambda action: action.action)
def test_every_declared_action_is_served_and_refuses_an_unknown_field(unconfigured, action):
    users = {"dq_runner": "verifier", "operator": "operator", "approver": "approver", "auditor": "operator"}
    with pytest.raises(Refused) as refusal:
        unconfigured.connect(users.get(action.role, "loader")).action(action.action, {"no_such_field": 1})
    assert refusal.value.code is Code.BAD_REQUEST


def test_a_refusal_keeps_its_code_across_the_wire_and_only_one_that_may_quote_a_row_is_withheld(unconfigured):
    loader = unconfigured.connect("loader")
    with pytest.raises(Refused) as typo:
        loader.query("SELECT no_such_column FROM range(3)").read_all()
    assert typo.value.code is Code.BAD_SQL and "no_such_column" in typo.value.public
    with pytest.raises(Refused) as cast:
        loader.query("SELECT CAST('secret' || range AS INTEGER) FROM range(3)").read_all()
    assert "secret" in str(cast.value) and "secret" not in cast.value.public
    with pytest.raises(Refused) as unknown:
        loader.call(AskGate(report="no_such_report"))
    assert not unknown.value.is_verdict
