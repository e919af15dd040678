from karhutla_dq.client.lint.files import ProjectFiles
from karhutla_dq.project.project import Project
from karhutla_dq_tests.projects import rule, suite, write_files


def test_a_table_that_is_built_from_its_own_split_is_found_before_any_run(tmp_path):
    tables = {"warehouse.main.orders": {"sql": "FROM orders_valid", "quarantine": True}}
    (problem,) = ProjectFiles(Project(write_files(tmp_path, {"config/tables.yaml": {"tables": tables}}))).problems
    assert "built from one another" in problem.message


def test_a_sound_checkpoint_counts_among_the_files_that_were_checked(tmp_path):
    files = {
        "suites/warehouse.main.orders.json": suite(rule("column_values_to_be_unique", column="id")),
        "config/checkpoints/daily.yaml": {"validations": [{"table": "warehouse.main.orders"}]},
    }
    checked = ProjectFiles(Project(write_files(tmp_path, files)))
    assert (checked.problems, checked.file_count) == ([], 2)
