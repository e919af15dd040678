tables:
  warehouse.main.loans:
    description: Each loan's balance at the end of each day, from the core banking system.
    file: drop/loans-{date}.csv
    partition: { column: as_of, by: day, start: 2024-03-01, end: 2024-03-31 }
    types: { balance: "DECIMAL(20,2)" }
    trailer: { rows: 2, sums: { balance: 3 } }    # each file ends in TRAILER,rows,total
    controls:
      steady_book:
        movement: { sum: balance, by: [branch], within: 10% }

  warehouse.main.ledger:
    description: The general ledger's balances at the end of the month. Account 1300 is loans.
    file: drop/ledger.csv
    types: { account: VARCHAR, amount: "DECIMAL(20,2)" }

  warehouse.main.loan_book:
    description: The loans at each month's end, with their grades.
    sql: |
      SELECT as_of, loan_id, branch, balance, days_overdue > 90 AS non_performing
      FROM loans WHERE as_of = last_day(as_of)
    controls:
      agrees_with_ledger:
        reconcile:
          sum: balance
          by: [as_of, branch]
          with: { table: warehouse.main.ledger, sum: amount, where: "account = '1300'" }
