# The Compose stack's policy. The sidecar takes up changes as you save them.
budgets:
  - name: each-run
    scope: run
    max_cost: 2.00
    max_writes: 10
  - name: daily
    scope: standing
    by: [service.name]
    window: day
    max_cost: 20
