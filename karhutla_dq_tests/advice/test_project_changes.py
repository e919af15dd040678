import copy
import subprocess

import pytest
from click.testing import CliRunner

from karhutla_dq.advice.config_changes import compare_values
from karhutla_dq.advice.project_changes import compare_projects
from karhutla_dq.cli.main import main
from karhutla_dq.project.project import Project
from karhutla_dq.project.reports import Report
from karhutla_dq_tests.projects import rule, suite, write_files

LOANS, DAYS, MART, MODEL = (f"warehouse.main.{name}" for name in ("loans", "days", "mart", "model"))
SUITE, COUNT = f"suites/{LOANS}.json", {"check_type": "CountCheck", "table": "days", "check_column": "*"}
FILES = {
    SUITE: suite(rule("column_values_to_be_between", column="amt", min_value=0)),
    "config/checks/c.yaml": {"name": "c", "check_bundles": [{"name": "b", "checks": [COUNT | {"lower_threshold": 5}]}]},
    "config/project.yaml": {"dq_max_age": "26h"},
    "config/tables.yaml": {
        "tables": {
            LOANS: {
                "file": "loans.csv",
                "quarantine": {"max_rate": 0.05},
                "references": {"day": {"columns": "day", "table": DAYS}},
            },
            DAYS: {
                "file": "{date}.csv",
                "partition": {"column": "day", "start": "2024-01-01"},
                "schedule": {"cron": "0 6 * * *"},
                "no_file_on": ["2024-01-01"],
            },
            MART: {"sql": "SELECT sum(amt) FROM loans"},
            MODEL: {"built_from": [LOANS]},
        }
    },
    "config/reports.yaml": {
        "reports": {"r": {"sql": "FROM mart", "requires": [DAYS], "asserts": [{"name": "a", "sql": "SELECT true"}]}}
    },
    "config/policy.yaml": {
        "roles": {
            "reporter": {"catalogs": {"warehouse": ["read"]}, "row_filters": {LOANS: "amt > 0"}, "unmask": ["id"]},
            "dq_runner": {"catalogs": {"warehouse": ["read"]}},
        },
        "subjects": [{"match": {"user": "ana"}, "roles": ["reporter"]}],
    },
    "config/classification.yaml": {"tags": {"id": {"mask": "partial"}}, "columns": {f"{LOANS}.nik": "id"}},
    "config/identity.yaml": {"oidc": {"issuer": "https://id.example.com", "audience": "dq"}},
    "config/sources.yaml": {"sources": {"core": {"url": "postgresql://dq@db.example.com/core"}}},
    "config/archive.yaml": {"s3": {"bucket": "b", "lock": {"mode": "compliance", "retain": "30d"}}},
}
GONE = object()


def edited(place, value):
    """The files with one value set. `place` is a file, and then keys, with spaces between them."""
    file, *keys = place.split()
    holder = files = copy.deepcopy(FILES)
    *steps, last = [file if "/" in file else f"config/{file}.yaml", *(int(k) if k.isdigit() else k for k in keys)]
    for step in steps:
        holder = holder[step]
    if value is GONE:
        del holder[last]
    else:
        holder[last] = value
    return files


# Each is weaker. The last value says whether undoing it is known to be safe.
@pytest.mark.parametrize(
    ("place", "value", "reversible"),
    [
        (SUITE, GONE, True),
        (f"{SUITE} expectations 0 kwargs min_value", -1, True),
        (SUITE, "{", False),
        ("config/checks/c.yaml check_bundles 0 checks 0 lower_threshold", 1, True),
        ("config/checks/c.yaml", GONE, True),
        ("project dq_max_age", "27h", True),
        ("project dq_max_age", 0, True),
        ("project timezone", "Asia/Jakarta", False),
        ("project", "timezone: [", False),
        ("tables", "tables: [", False),
        (f"tables tables {LOANS} references", GONE, True),
        (f"tables tables {LOANS} references day severity", "warning", True),
        (f"tables tables {LOANS} quarantine max_rate", 0.5, True),
        (f"tables tables {LOANS} read", {"skip_footer": 3}, False),
        (f"tables tables {LOANS} file", GONE, False),
        (f"tables tables {DAYS} quarantine", True, False),
        (f"tables tables {DAYS} no_file_on", ["2024-01-01", "2024-01-02"], True),
        (f"tables tables {DAYS} schedule cron", "0 6 * * 1", False),
        (f"tables tables {DAYS} partition start", "2024-02-01", False),
        (f"tables tables {MART} sql", "SELECT 1 FROM loans", False),
        (f"tables tables {MART} as_built", True, True),
        (f"tables tables {MART}", GONE, True),
        (f"tables tables {MODEL} built_from", GONE, True),
        ("reports reports r sql", "FROM loans", False),
        ("reports reports r asserts", GONE, True),
        ("reports reports r asserts 0 sql", "SELECT 1 = 1", False),
        ("reports reports r allow_row_filters", True, True),
        ("project environment", "uat", False),
        (f"tables tables {LOANS} quarantine amounts", ["fee"], False),
        (f"tables tables {LOANS} types", {"amt": "BIGINT"}, False),
        ("reports reports r requires", GONE, True),
        ("reports reports r roles", ["reporter", "dq_runner"], True),
        ("reports reports", {"renamed": {"sql": "FROM mart"}}, False),
        ("policy", GONE, False),
        ("policy roles dq_runner catalogs warehouse", ["read", "write"], True),
        ("policy roles dq_runner unmask", ["id"], True),
        ("policy roles reporter row_filters", GONE, True),
        ("policy subjects 0 roles", ["reporter", "dq_runner"], True),
        ("policy subjects 0 match user", "budi", False),
        ("classification columns", GONE, True),
        ("classification tags id keep_last", 12, True),
        ("identity oidc issuer", "https://other.example.com", False),
        ("identity oidc leeway", "1h", True),
        ("sources sources core url", "postgresql://dq@uat.example.com/core", False),
        ("archive s3 lock", GONE, True),
        ("archive s3 lock mode", "governance", True),
        ("archive s3 lock retain", "1d", True),
        ("unheard_of", "a: 1", False),
    ],
)
def test_each_way_to_weaken_the_gate_is_found(tmp_path, place, value, reversible):
    old, new = (Project(write_files(tmp_path / n, f)) for n, f in (("old", FILES), ("new", edited(place, value))))
    first, *_ = compare_projects(old, new)
    assert first.weakens_gate and (first.kind == "unread") == str(value).endswith(("{", ": [")), first
    undone = compare_projects(new, old)
    assert undone and any(change.weakens_gate for change in undone) != reversible, undone


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("project sensor_interval", "5s"),
        (f"tables tables {MART} description", "Totals"),
        ("tables tables warehouse.main.more", {"file": "more.csv"}),
        ("reports reports more", {"sql": "FROM loans"}),
        ("reports reports r copies", ["csv"]),
        ("reports reports", {"renamed": FILES["config/reports.yaml"]["reports"]["r"]}),
        ("config/checkpoints/daily.yaml", {"validations": [{"table": LOANS}]}),
    ],
)
def test_a_harmless_change_is_listed_and_is_no_weaker(tmp_path, place, value):
    old, new = (Project(write_files(tmp_path / n, f)) for n, f in (("old", FILES), ("new", edited(place, value))))
    assert {change.weakens_gate for change in compare_projects(old, new)} == {False}


def test_a_key_that_the_comparison_has_never_heard_of_counts_as_weaker():
    class Later(Report):
        notes: dict[str, str] = {}  # noqa: RUF012

    old, new = Later(sql="FROM t"), Later(sql="FROM t", notes={"description": "x"})
    for pair in ((old, new), (new, old)):
        assert [change.weakens_gate for change in compare_values(("reports", "reports", "r"), *pair)] == [True]


def commit(repository):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init", "-q"], ["add", "-A"], [*identity, "commit", "-qm", "Change"]):
        subprocess.run(["git", "-C", repository, *arguments], check=True)


def diff(project, *revisions):
    done = CliRunner().invoke(main, ["suite", "diff", "--project", str(project), *revisions], catch_exceptions=False)
    return done.exit_code, done.output


def test_revisions_of_a_project_in_a_subfolder_are_compared_through_links(tmp_path):
    project = write_files(tmp_path / "the bank" / "dq", FILES)
    (project / "suites").rename(tmp_path / "shared")
    (project / "suites").symlink_to("../../shared")
    commit(tmp_path)
    assert diff(project, "HEAD") == (0, "The two versions of the project demand the same.\n")
    write_files(project, edited(f"{SUITE} expectations 0 kwargs min_value", -1))
    status, said = diff(project, "HEAD")
    assert (status, said.count("LOOSENED")) == (1, 1) and "min_value 0 -> -1" in said
    commit(tmp_path)
    assert diff(project, "HEAD~1", "HEAD") == (status, said)
    assert diff(project, "HEAD", "HEAD~1")[0] == 0
    for folder, revision, cause in [(project, "mian", "nor a Git revision"), (tmp_path, "HEAD", "has no config/")]:
        status, said = diff(folder, revision)
        assert status == 2 and cause in said


def test_a_link_that_leaves_the_repository_is_refused_and_not_passed_over(tmp_path):
    project = write_files(tmp_path / "dq", FILES)
    (project / "suites").rename(tmp_path / "outside")
    (project / "suites").symlink_to(tmp_path / "outside")
    commit(project)
    status, said = diff(project, "HEAD")
    assert status == 2 and "'suites' cannot be read from Git" in said


def test_a_custom_rules_code_is_compared_and_never_run(tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')\nclass ExpectColumnValuesToBeOdd: limit = 1\n"
    files = {"config/project.yaml": {"expectation_modules": ["own.rules"]}, "own/rules.py": code}
    commit(write_files(tmp_path, files | {SUITE: suite(rule("column_values_to_be_odd", column="amt"))}))
    assert diff(tmp_path, "HEAD")[0] == 0
    status, said = diff(write_files(tmp_path, {"own/rules.py": code.replace("= 1", "= 2")}), "HEAD")
    assert status == 1 and "its code" in said
    assert not (tmp_path / "ran").exists()
