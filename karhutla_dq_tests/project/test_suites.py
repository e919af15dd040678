import pytest

from karhutla_dq.errors import ConfigError
from karhutla_dq.names import TableName
from karhutla_dq.project.checkpoints import read_checkpoints
from karhutla_dq.project.project import Project
from karhutla_dq_tests.projects import rule, suite, write_files

ORDERS = TableName.parse("warehouse.main.orders")
RULE = rule("column_values_to_not_be_null", column="id")


def test_a_table_has_the_suites_of_its_file_and_its_folder(tmp_path):
    files = {
        "suites/Warehouse.Main.ORDERS.json": suite(RULE, name="a"),
        "suites/warehouse.main.orders/b.json": suite(RULE, name="b"),
    }
    folder = Project(write_files(tmp_path, files | {"suites/README.md": "notes"})).suites
    assert [file.suite.name for file in folder.of(ORDERS)] == ["a", "b"]
    assert (folder.tables(), folder.misnamed()) == ([ORDERS], [])


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("warehouse.main.orders/b.json", "{", "not valid JSON"),
        ("warehouse.main.orders/b.json", suite(RULE), "is also named"),
        ("orders.json", suite(RULE, name="b"), "belongs to no table"),
        ("warehouse.main.orders.v2.json", suite(RULE, name="b"), "belongs to no table"),
        ("warehouse.main.orders.yaml", suite(RULE, name="b"), "belongs to no table"),
    ],
)
def test_a_broken_or_misnamed_file_stays_among_its_tables_suites(tmp_path, name, content, problem):
    project = Project(
        write_files(tmp_path, {"suites/warehouse.main.orders.json": suite(RULE), f"suites/{name}": content})
    )
    (found,) = [file.problem for file in project.suites.of(ORDERS) if file.problem]
    assert problem in found


def test_an_edit_shows_at_once(tmp_path):
    project = Project(tmp_path)
    for name in ("one", "two"):
        write_files(tmp_path, {"suites/warehouse.main.orders.json": suite(RULE, name=name)})
        assert project.suites.of(ORDERS)[0].suite.name == name


KEYED = {"tables": {str(ORDERS): {"references": {"known": {"columns": "id", "table": "warehouse.main.ids"}}}}}


@pytest.mark.parametrize("link", ["suites", "suites/warehouse.main.orders", "suites/warehouse.main.orders/team"])
def test_a_link_to_suites_that_are_gone_does_not_leave_a_table_to_its_foreign_keys_alone(tmp_path, link):
    project = Project(write_files(tmp_path, {"config/tables.yaml": KEYED}))
    (tmp_path / link).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / link).symlink_to(tmp_path / "unmounted")
    try:
        problems = [file.problem for file in project.suites.of(ORDERS) if file.problem]
    except ConfigError as error:
        problems = [str(error)]
    assert link in "".join(problems)


def test_a_link_to_checkpoints_that_are_gone_does_not_pass_for_no_schedules(tmp_path):
    (tmp_path / "config").mkdir()
    (tmp_path / "config/checkpoints").symlink_to(tmp_path / "unmounted")
    with pytest.raises(ConfigError, match="config/checkpoints is a link to"):
        read_checkpoints(Project(tmp_path))
