timezone: America/New_York
# A report is refused when a table behind it was last validated longer ago than this.
dq_max_age: 26h
