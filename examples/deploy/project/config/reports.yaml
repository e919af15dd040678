reports:
  balances:
    sql: SELECT branch, sum(balance) AS total FROM accounts GROUP BY ALL
    auto: true
