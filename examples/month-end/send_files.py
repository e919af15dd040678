"""Stands in for a bank's systems: writes made-up files for March 2024 into drop/.

python send_files.py             sends the month. The file of 14 March is cut short
python send_files.py resent      sends 14 March again, whole
python send_files.py corrected   sends 31 March again, with a late repayment and a loan that is 120 days overdue
"""

import sys
from decimal import Decimal
from pathlib import Path

DROP = Path(__file__).parent / "drop"
BRANCHES = ("Bandung", "Jakarta", "Medan", "Surabaya")
REPAID_LATE, OVERDUE = 6, 9
REPAYMENT = Decimal("1250.00")


def loans(day, corrected=False):
    for number in range(1, 201):
        cents = 1_000_000 + number**3 * 7919 % 9_000_000
        balance = Decimal(cents - cents * day // 2000).scaleb(-2)
        overdue = 100 + day if number % 23 == 0 else 0
        if corrected and number == REPAID_LATE:
            balance -= REPAYMENT
        if corrected and number == OVERDUE:
            overdue = 120
        yield f"2024-03-{day:02}", f"L{number:04}", BRANCHES[number % 4], balance, overdue


def write(name, rows):
    DROP.mkdir(exist_ok=True)
    (DROP / name).write_text("".join(",".join(map(str, row)) + "\n" for row in rows))


def send_loans(day, corrected=False, cut_short=False):
    rows = list(loans(day, corrected))
    trailer = "TRAILER", len(rows), sum(row[3] for row in rows)
    lines = [("as_of", "loan_id", "branch", "balance", "days_overdue"), *rows, trailer]
    write(f"loans-2024-03-{day:02}.csv", lines[:150] if cut_short else lines)


def send_ledger():
    """The ledger has the late repayment from the start."""
    rows = [("as_of", "branch", "account", "amount")]
    for branch in BRANCHES:
        total = sum(row[3] for row in loans(31, corrected=True) if row[2] == branch)
        rows += [("2024-03-31", branch, 1300, total), ("2024-03-31", branch, 2100, -total)]
    write("ledger.csv", rows)


match sys.argv[1:]:
    case []:
        for day in range(1, 32):
            send_loans(day, cut_short=day == 14)
        send_ledger()
    case ["resent"]:
        send_loans(14)
    case ["corrected"]:
        send_loans(31, corrected=True)
    case _:
        sys.exit(__doc__)
