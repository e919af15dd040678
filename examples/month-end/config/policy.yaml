# The default users, and three people.
extends: default
roles:
  cfo: {}
  auditor: {}
subjects:
  - { match: { user: controller }, roles: [approver] }
  - { match: { user: cfo }, roles: [cfo] }
  - { match: { user: auditor }, roles: [auditor] }
