budgets:
  - name: support-run
    scope: run
    max_cost: 2.00
    max_writes: 3
    max_destructive: 1

tools:
  read: ["get_*"]

approvals:
  timeout_ms: 600000
  # Up to four writes are approved at once. Beyond that, the run waits for `outlay approve`.
  auto_approve_up_to: {max_writes: 4}
