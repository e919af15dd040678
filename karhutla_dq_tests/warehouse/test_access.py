import pytest

from karhutla_dq.errors import Refused
from karhutla_dq.formats import files as suite_files
from karhutla_dq.names import TableName
from karhutla_dq.project.policy import local_users
from karhutla_dq.project.project import Project
from karhutla_dq.warehouse.core.access.caller import Caller
from karhutla_dq.warehouse.core.access.grants import Access
from karhutla_dq_tests.projects import rule, suite, write_files

T = TableName.parse("warehouse.main.t")
POLICY, CLASSIFICATION = "config/policy.yaml", "config/classification.yaml"


def access(folder, files, identity="local:ann", **claims):
    return Access(Project(write_files(folder, files)), Caller(identity, claims))


def ann_has(**roles):
    return {POLICY: {"roles": roles, "subjects": [{"match": {"user": "ann"}, "roles": list(roles)}]}}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({POLICY: "roles: [unclosed"}, "policy.yaml, line"),
        ({POLICY: {"roles": {"loader": {}}, "subjects": [{"match": {"user": "a"}, "roles": ["loder"]}]}}, "'loader'?"),
        ({POLICY: {"subjects": [{"match": {}, "roles": []}]}}, "write {user: NAME}"),
        ({POLICY: {"subjects": [{"match": {"claim": "groups"}, "roles": []}]}}, "equals: VALUE"),
        (ann_has(r={"resource_group": "batch"}), "no resource group 'batch'"),
        (ann_has(r={"row_filter": {}}), "Did you mean 'row_filters'?"),
        (ann_has(r={"row_filters": {"warehouse.main.t": "true"}}), "no read grant on warehouse.main.t"),
        (ann_has(r={"catalogs": {"w": ["read"]}, "row_filters": {"w.s.t": "a", "w.s.T": "b"}}), "appears twice"),
        (ann_has(r={"catalogs": {"warehouse.*": ["read"]}}), "must be a catalog"),
        (ann_has(r={"unmask": ["pii.nk"]}) | {CLASSIFICATION: {"tags": {"pii.nik": {"mask": None}}}}, "'pii.nik'?"),
        ({CLASSIFICATION: {"columns": {"warehouse.main.t.a": "pii"}}}, "no tag 'pii'"),
        ({CLASSIFICATION: {"tags": {"x": {"mask": "redact"}}, "columns": {"t.a": "x"}}}, "not a full column name"),
        ({CLASSIFICATION: {"tags": {"x": {"mask": "redact", "keep_last": 2}}}}, "keep_last goes with"),
    ],
)
def test_a_mistake_in_either_file_refuses_all_data_and_is_named(tmp_path, files, cause):
    with pytest.raises(Refused, match="All data is refused") as caught:
        access(tmp_path, files)
    assert cause in str(caught.value)


def test_a_grant_covers_its_catalog_schema_or_table_and_no_more(tmp_path):
    ann = access(
        tmp_path, ann_has(a={"catalogs": {"One": ["read"], "two.s": ["read"]}}, b={"catalogs": {"x.s.k": ["read"]}})
    )
    names = ["one.a.b", "TWO.S.t", "x.s.K", "two.other.t", "x.s.kk", "x.s.\u212a", "three.s.k"]
    assert [ann.may_read(TableName.parse(name)) for name in names] == [True] * 3 + [False] * 4
    with pytest.raises(Refused, match="may not write one.a.b"):
        ann.require_write(("one", "a", "b"))


def test_one_select_only_role_bars_every_write(tmp_path):
    ann = access(tmp_path, ann_has(loader={"catalogs": {"warehouse": ["write"]}}, dq_runner={"select_only": True}))
    with pytest.raises(Refused, match="dq_runner is select_only"):
        ann.require_write(T.key)


def test_a_user_matches_only_local_identities_and_a_claim_only_oidc_ones(tmp_path):
    subjects = [
        {"match": {"user": "ann"}, "roles": ["by_name"]},
        {"match": {"claim": "realm.groups", "equals": "dq"}, "roles": ["by_claim"]},
        {"match": {"claim": "admin", "equals": True}, "roles": ["by_claim"]},
    ]
    files = {POLICY: {"roles": {"by_name": {}, "by_claim": {}}, "subjects": subjects}}
    assert access(tmp_path, files, "local:ann", realm={"groups": ["dq"]}).roles == {"by_name"}
    assert access(tmp_path, files, "oidc:ann", realm={"groups": ["dq"]}).roles == {"by_claim"}
    assert access(tmp_path, files, "oidc:local:ann", realm={"groups": "dq-x"}, admin=1).roles == set()
    assert local_users(Project(tmp_path)) == ["ann"]


def test_with_no_policy_each_user_has_the_least_that_its_job_needs(tmp_path):
    rules = (
        rule("column_values_to_not_be_null", column="mail"),
        rule("column_values_to_match_regex", column="NIK", regex="^[0-9]+$"),
    )
    files = {
        "suites/warehouse.main.t.json": suite(*rules),
        "config/tables.yaml": {"tables": {"lab.main.x": {}}},
        CLASSIFICATION: {"tags": {"pii": {"mask": "redact"}}},
    }
    assert list(local_users(Project(tmp_path))) == ["loader", "verifier", "reporter", "operator", "approver"]
    loader, verifier, reporter = (access(tmp_path, files, f"local:{u}") for u in ("loader", "verifier", "reporter"))
    unmasked = [
        [user.unmasks("pii") or user.suites_need(T, column, "redact") for column in ("nik", "mail")]
        for user in (loader, verifier, reporter)
    ]
    assert unmasked == [[True, True], [True, False], [False, False]]
    assert (verifier.roles, reporter.roles) == ({"dq_runner"}, {"reporter"})
    loader.require_write(("lab", "main", "y"))
    for user, catalog in ((loader, "elsewhere"), (verifier, "warehouse"), (reporter, "lab")):
        with pytest.raises(Refused, match="PERMISSION_DENIED"):
            user.require_write((catalog, "main", "t"))
    assert not access(tmp_path, files, "oidc:loader").may_read(T)


def test_an_empty_policy_grants_nothing(tmp_path):
    assert not access(tmp_path, {POLICY: ""}, "local:loader").may_read(T)


def test_the_digest_follows_what_the_caller_may_see(tmp_path):
    def digest(condition="b = {{claim.b}}", **claims):
        role = {"catalogs": {"warehouse": ["read"]}, "row_filters": {str(T): condition}}
        policy = {"roles": {"r": role}, "subjects": [{"match": {"claim": "g", "equals": "r"}, "roles": ["r"]}]}
        return access(tmp_path, {POLICY: policy}, "oidc:ann", g="r", **claims).digest

    assert digest(b="A", exp=1) == digest(b="A", exp=2)
    assert len({digest(b="A"), digest(b="B"), digest("true", b="A")}) == 3


def test_the_verifier_reads_only_a_tables_own_suites_to_learn_what_they_need(tmp_path, monkeypatch):
    files = {
        f"suites/warehouse.main.{name}.json": suite(rule("column_values_to_be_unique", column=name)) for name in "tuv"
    }
    files[CLASSIFICATION] = {"tags": {"pii": {"mask": "redact"}}, "columns": {f"{T}.t": "pii", f"{T}.u": "pii"}}
    verifier, read, real = access(tmp_path, files, "local:verifier"), [], suite_files.read_suite_file
    monkeypatch.setattr(suite_files, "read_suite_file", lambda path, label: read.append(label) or real(path, label))
    assert verifier.suites_need(T, "t", "redact") and not verifier.suites_need(T, "u", "redact")
    assert verifier.policy_digest and not verifier.queried_by_suites_of(T)
    assert read == [f"suites/{T}.json"]
