from random import Random

import duckdb

from karhutla_dq.sql.patterns import as_portable
from karhutla_dq.sql.regex import portable

PIECES = [*"ab0 -.^$|?*+()[]{},é\n", "[^", "(?:", "{1,2}", "{2}", *(f"\\{letter}" for letter in "dDwWsSzAZbn.]\\-")]
PIECES += ["[a-z]", r"[\s-]", r"[^\d\s]", "(a|b)", r"\x61"]


def test_a_regex_of_duckdbs_is_rewritten_to_match_the_same_texts_or_not_at_all():
    random, rewritten = Random(1), 0
    texts = ["".join(random.choices("ab0 -.$]{,\\\n\v\té٤", k=random.randint(0, 4))) for _ in range(200)]
    with duckdb.connect() as connection:
        connection.execute("CREATE TABLE texts AS SELECT unnest(?) AS s", [texts])
        differing = "SELECT s FROM texts WHERE regexp_matches(s, ?) <> regexp_matches(s, ?)"
        for _ in range(1500):
            pattern = "".join(random.choices(PIECES, k=random.randint(1, 5)))
            if exact := as_portable(pattern):
                rewritten += 1
                assert connection.execute(differing, [pattern, exact]).fetchall() == [], pattern
    assert rewritten > 500


def test_what_a_gx_regex_became_stays_as_it_is():
    for pattern in (r"^\w{1,20}@\d+$", r"(?i)(ab|\$){2,9}[\0-\]]?\Z", r"(?s)^(?:\d{3}.){3}\S*?$", "[&^-]{255}"):
        exact = portable(pattern)
        assert exact and as_portable(exact) == exact.replace("\n?$", "(?:\n){0,1}$"), pattern
