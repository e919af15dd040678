from karhutla_dq_tests.warehouse.stress import crash, crowd


def test_what_was_acknowledged_survives_a_kill_and_nothing_shows_in_part(tmp_path):
    work = crash(tmp_path, kills=4)
    assert work.batches and work.validations and work.reports


def test_32_clients_meet_no_error_but_resource_exhausted(tmp_path):
    outcomes, _ = crowd(tmp_path, seconds=3, samples=1)
    assert outcomes.keys() == {"OK", "RESOURCE_EXHAUSTED"}
