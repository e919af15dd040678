import pytest
from hypothesis import given
from hypothesis import strategies as st

from karhutla_dq import ConfigError
from karhutla_dq.project.project import Project
from karhutla_dq.project.sources import Url
from karhutla_dq_tests.projects import write_files


@pytest.mark.parametrize(
    ("written", "shown", "password"),
    [
        ("postgresql://me:a%40b@db:5432/shop?sslmode=require", "postgresql://db:5432/shop", "a@b"),
        ("postgresql://me:a@b/c#d?e@db/shop", "postgresql://db/shop", "a@b/c#d?e"),
        ("postgresql://me:123/x@db/shop", "postgresql://db/shop", "123/x"),
        ("postgresql://db:5432/shop?user=me@corp&password=x", "postgresql://db:5432/shop", ""),
        ("postgresql://me:pw@[::1]:5432/shop", "postgresql://[::1]:5432/shop", "pw"),
        ("sc://spark:15002/;token=abc;user_id=me@corp", "sc://spark:15002/", ""),
        ("sqlite:////data/me@corp.db", "sqlite:////data/me@corp.db", ""),
    ],
)
def test_a_url_is_shown_without_its_login_and_options(written, shown, password):
    url = Url.parse(written)
    assert (str(url), url.password) == (shown, password)


@given(st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), min_size=1))
def test_a_password_from_the_environment_may_hold_anything(password):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SECRET", password)
        patch.setenv("PORT", "5432")
        url = Url.parse("postgresql://me:${SECRET}@db:${PORT}/shop")
    assert Url.parse(url.whole).password == password and str(url) == "postgresql://db:5432/shop"


def test_a_drivers_message_loses_the_secrets():
    url = Url.parse("postgresql://me:a%40b@db/shop?sslpassword=hush")
    assert url.without_secrets(f"bad {url.whole}, a@b, hush") == "bad postgresql://me:***@db/shop***, ***, ***"


@pytest.mark.parametrize(
    ("sources", "words"),
    [
        ({"pg": {"url": "postgresql://me:hush@db/shop"}}, "environment variable"),
        ({"lake": {"url": "sc://spark/;token=hush"}}, "environment variable"),
        ({"my": {"url": "mysql://me:hush@db/shop"}}, "starts with postgresql://"),
        ({"pg": {"url": "me:hush@db"}}, "must be written as"),
        ({"Warehouse": {"url": "sc://spark"}}, "cannot name a source"),
        ({"pg": {"url": "sc://a"}, "PG": {"url": "sc://b"}}, "same name"),
    ],
)
def test_a_wrong_source_is_named_and_its_secret_is_not(tmp_path, sources, words):
    with pytest.raises(ConfigError, match=words) as raised:
        _ = Project(write_files(tmp_path, {"config/sources.yaml": {"sources": sources}})).sources
    assert "hush" not in str(raised.value)
