roles:
  loader:    { catalogs: { warehouse: [read, write] } }
  dq_runner: { catalogs: { warehouse: [read] }, select_only: true }
  reporter:  { catalogs: { warehouse: [read] }, select_only: true }
  auditor:   { select_only: true }
subjects:
  - { match: { user: loader }, roles: [loader] }
  - { match: { user: verifier }, roles: [dq_runner] }
  - { match: { user: reporter }, roles: [reporter] }
  - { match: { user: auditor }, roles: [auditor] }
