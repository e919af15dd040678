from datetime import timedelta

import pytest

from karhutla_dq import ConfigError
from karhutla_dq.project.project import Project
from karhutla_dq_tests.projects import write_files


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("project.yaml", "dq_max_aeg: 1h", "config/project.yaml: unknown key 'dq_max_aeg'. Did you mean 'dq_max_age'"),
        ("project.yaml", "dq_max_age: 26", "dq_max_age: '26' is not a duration"),
        ("project.yaml", "timezone: Jakarta", "timezone"),
        ("project.yaml", "dq_max_age: 1h\ndq_max_age: 0", "line 2: 'dq_max_age' appears twice"),
        ("project.yaml", "a: [", "line 1"),
        ("project.yml", "dq_max_age: 1h", "must be named project.yaml"),
    ],
)
def test_a_faulty_config_file_is_refused_with_its_place_and_cause(tmp_path, name, content, message):
    with pytest.raises(ConfigError, match=message):
        Project(write_files(tmp_path, {f"config/{name}": content})).settings  # noqa: B018


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    project = Project(write_files(tmp_path, {"config/project.yaml": "\ufeffdq_max_age: 1h 30m\r\n"}))
    assert project.settings.dq_max_age == timedelta(minutes=90)
