import re
from random import Random

import duckdb
import pytest

from karhutla_dq.sql.nodes import Literal
from karhutla_dq.sql.regex import portable

ATOMS = [
    *"abK1-'é.",
    r"\d",
    r"\D",
    r"\w",
    r"\W",
    r"\s",
    r"\S",
    r"\n",
    r"\.",
    "[a-c]",
    "[^a\\n]",
    r"[\d\-]",
    r"[^\w]",
    "[]^]",
]
ALPHABET = "abcABkK1٣-'éÉ. \n\0_]^\u212a\u00a0\x1c😀"


def draw_pattern(random, depth=0):
    def piece():
        atom = f"({draw_pattern(random, depth + 1)})" if depth < 2 and random.random() < 0.2 else random.choice(ATOMS)
        return atom + random.choice(["", "", "", "*", "+", "?", "{2}", "{,2}", "+?"])

    def branch():
        start, end = random.choice(["", "", "^", r"\A"]), random.choice(["", "", "$", r"\Z"])
        return start + "".join(piece() for _ in range(random.randint(0, 3))) + end

    return "|".join(branch() for _ in range(random.choice([1, 1, 2])))


def test_a_rewritten_regex_finds_in_duckdb_what_python_finds():
    random, connection, rewritten = Random(0), duckdb.connect(), 0
    texts = ["".join(random.choices(ALPHABET, k=random.randint(0, 4))) for _ in range(300)]
    connection.execute("CREATE TABLE t AS SELECT unnest(?) AS v", [texts])
    for _ in range(300):
        pattern = random.choice(["", "", "(?i)", "(?s)", "(?a)", "(?m)"]) + draw_pattern(random)
        if (text := portable(pattern)) is not None:
            rewritten += 1
            found = connection.execute(f"SELECT regexp_matches(v, {Literal(text).text}) FROM t").fetchall()
            assert [hit for (hit,) in found] == [bool(re.search(pattern, each)) for each in texts], pattern
    assert rewritten > 150


def test_a_word_boundary_at_an_end_finds_in_duckdb_what_python_finds():
    random, connection, rewritten = Random(1), duckdb.connect(), 0
    texts = ["".join(random.choices("abK1é -\n", k=random.randint(0, 4))) for _ in range(200)]
    connection.execute("CREATE TABLE t AS SELECT unnest(?) AS v", [texts])
    words = ["a", "é", r"\d", "[a-k]", "(a|b1)", "(a|)", "(-|b)", "(a|ab)", "[a-]", " ", ".", r"(1\b)", "(?i:k)"]
    for _ in range(300):
        body = "".join(
            random.choice(words) + random.choice(["", "", "", "?", "+"]) for _ in range(random.randint(0, 2))
        )
        form = random.choice([r"\b{0}", r"{0}\b", r"\b{0}\b", r"\b{0}\b|\bb\b", r"-|{0}\b"])
        pattern = random.choice(["", "(?i)", "(?a)"]) + form.format(body)
        if (text := portable(pattern)) is not None:
            rewritten += 1
            found = connection.execute(f"SELECT regexp_matches(v, {Literal(text).text}) FROM t").fetchall()
            assert [hit for (hit,) in found] == [bool(re.search(pattern, each)) for each in texts], pattern
    assert 50 < rewritten < 250


@pytest.mark.parametrize("flags", ["(?i)", "(?ia)"])
def test_a_letter_in_any_case_is_every_character_that_python_takes_for_it(flags):
    every = "".join(map(chr, range(0x1F000)))
    for letter in "aiksIİıſßẞµσςǅÅᲀꭰ𐐀1-中":
        assert re.findall(portable(flags + letter), every) == re.findall(flags + letter, every), letter


@pytest.mark.parametrize("pattern", ["a(?=b)", "(?<!a)b", r"(a)\1", r"a\b.", "a{2000}", "a$\n", r"(\w{200}){200}"])
def test_what_sql_cannot_say_exactly_is_left_to_python(pattern):
    assert portable(pattern) is None
