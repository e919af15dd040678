from datetime import timedelta

import pytest

from karhutla_dq import ConfigError
from karhutla_dq.project.policy import read_access_files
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
        ("project.yaml", "dq_max_age: 999999999d 999999999d", "at most 36500d"),
        ("project.yaml", "timezone: !!bool x", "not valid YAML"),
        ("project.yml", "dq_max_age: 1h", "must be named project.yaml"),
    ],
)
def test_a_faulty_config_file_is_refused_with_its_place_and_cause(tmp_path, name, content, message):
    with pytest.raises(ConfigError, match=message):
        Project(write_files(tmp_path, {f"config/{name}": content})).settings  # noqa: B018


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    project = Project(write_files(tmp_path, {"config/project.yaml": "\ufeffdq_max_age: 1h 30m\r\n"}))
    assert project.settings.dq_max_age == timedelta(minutes=90)


@pytest.mark.parametrize("level", ["[{0}]", "{{<<: [{0}]}}"], ids=["lists", "merges"])
def test_aliases_that_stand_for_millions_of_values_are_refused(tmp_path, level):
    levels = [f"&a{n + 1} " + level.format(", ".join([f"*a{n}"] * 10)) for n in range(7)]
    project = Project(
        write_files(tmp_path, {"config/project.yaml": f"dq_max_age: [&a0 {{k: v}}, {', '.join(levels)}]"})
    )
    with pytest.raises(ConfigError, match="once its aliases are written out"):
        project.settings  # noqa: B018


def test_an_entry_may_override_what_it_merges_in_wherever_it_is_used(tmp_path):
    written = "roles: {a: {catalogs: &x {<<: {warehouse: [read]}, warehouse: []}}, b: {catalogs: {<<: *x}}}"
    policy, _ = read_access_files(Project(write_files(tmp_path, {"config/policy.yaml": written})))
    assert policy.roles["a"].catalogs == policy.roles["b"].catalogs == {"warehouse": ()}


def test_a_config_folder_that_links_to_nothing_does_not_pass_for_a_project_with_no_masks(tmp_path):
    (tmp_path / "config").symlink_to(tmp_path / "unmounted")
    with pytest.raises(ConfigError, match="config is a link to"):
        read_access_files(Project(tmp_path))
