reports:
  exposure:
    description: Loans and non-performing loans at the end of the month, by branch.
    parameters:
      period: { type: period, default: 2024-03 }    # a real one would say: last month
    sql: |
      SELECT branch, count(*) AS loans, sum(balance) AS total,
             sum(if(non_performing, balance, 0)) AS non_performing
      FROM loan_book WHERE as_of = $period.last_day GROUP BY ALL ORDER BY ALL
    asserts:
      - { name: month_has_ended, sql: SELECT count(*) > 0 FROM loan_book WHERE as_of = $period.last_day }
    sheets:
      Non-performing loans: |
        SELECT branch, loan_id, balance FROM loan_book
        WHERE as_of = $period.last_day AND non_performing ORDER BY balance DESC
    formats: { total: "#,##0.00", non_performing: "#,##0.00", balance: "#,##0.00" }
    key: [branch]
    approvers: [cfo]
    deliver: [{ folder: outbox }]
    keep_inputs: 2555d
