# Every sidecar on a ledger reports the same totals, so rules take their maximum.
# An event is noticed by the time of its last occurrence: increase() would miss the first.
groups:
  - name: outlay-budgets
    rules:
      - record: mode:outlay_refusal_age_seconds:min
        expr: |
          time() - max by (ledger, agent_service, budget, scope, limit, mode) (
            max_over_time(outlay_refusal_last_timestamp_seconds[15m])
          )

      - record: kind:outlay_irregular_charge_age_seconds:min
        expr: |
          time() - max by (ledger, agent_service, provider, model, kind) (
            max_over_time(outlay_irregular_charge_last_timestamp_seconds[15m])
          )

      # Measured from the value an hour ago; failing that, from zero if the series is new, and
      # from its first sample if Prometheus was not yet watching.
      - record: status:outlay_runs:growth1h
        expr: |
          max by (ledger, agent_service, status) (max_over_time(outlay_runs_total[1h]))
          - (
            max by (ledger, agent_service, status) (outlay_runs_total offset 1h)
            or min by (ledger, agent_service, status) (
              min_over_time(outlay_runs_total[1h])
              unless on (ledger, agent_service)
              (max_over_time(outlay_run_first_timestamp_seconds[1h]) > time() - 3900)
            )
            or 0 * max by (ledger, agent_service, status) (max_over_time(outlay_runs_total[1h]))
          )

      # A budget per minute is a rate limit, for which being full is ordinary.
      - record: counter:outlay_standing_used:ratio
        expr: |
          max by (ledger, budget, counter, limit) (
            outlay_standing_spent{mode="enforce", window!="minute"} / (outlay_standing_cap > 0)
          )

      - alert: OutlayBudgetExhausted
        expr: mode:outlay_refusal_age_seconds:min{mode="enforce", scope!="standing"} < 900
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent_service }} was stopped by {{ $labels.limit }} of one {{ $labels.scope }}."
          runbook: docs/runbooks.md#outlaybudgetexhausted

      - alert: OutlayStandingBudgetExhausted
        expr: mode:outlay_refusal_age_seconds:min{mode="enforce", scope="standing"} < 900
        labels: {severity: critical}
        annotations:
          summary: "Budget {{ $labels.budget }} is refusing {{ $labels.agent_service }} on {{ $labels.limit }}."
          runbook: docs/runbooks.md#outlaystandingbudgetexhausted

      - alert: OutlayRunsOftenExhausted
        expr: |
          (sum by (ledger, agent_service) (status:outlay_runs:growth1h{status="budget_exhausted"}) >= 5)
          / sum by (ledger, agent_service) (status:outlay_runs:growth1h)
          > 0.2
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.agent_service }}'s runs in the last hour ended at a cap."
          runbook: docs/runbooks.md#outlayrunsoftenexhausted

      - alert: OutlayStandingBudgetNearlySpent
        expr: counter:outlay_standing_used:ratio >= 0.9
        labels: {severity: warning}
        annotations:
          summary: "Budget {{ $labels.budget }}{{ with $labels.counter }} for {{ . }}{{ end }} has used {{ $value | humanizePercentage }} of {{ $labels.limit }}."
          runbook: docs/runbooks.md#outlaystandingbudgetnearlyspent

      # At the window's average pace, once a tenth of it has passed. Or, for a late surge, at the
      # last hour's pace carried on for six hours at most.
      - alert: OutlayStandingBudgetRunningOut
        expr: |
          (counter:outlay_standing_used:ratio < 0.9)
          and (
            counter:outlay_standing_used:ratio
            > on (ledger, budget) group_left ()
            max by (ledger, budget) (
              (time() - outlay_standing_start_timestamp_seconds)
              / (outlay_standing_reset_timestamp_seconds - outlay_standing_start_timestamp_seconds)
              > 0.1
            )
            or
            counter:outlay_standing_used:ratio
            + deriv(counter:outlay_standing_used:ratio[1h])
            * on (ledger, budget) group_left ()
            max by (ledger, budget) (clamp_max(outlay_standing_reset_timestamp_seconds - time(), 21600))
            > 1
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Budget {{ $labels.budget }}{{ with $labels.counter }} for {{ . }}{{ end }} is on course to reach {{ $labels.limit }} before it resets."
          runbook: docs/runbooks.md#outlaystandingbudgetrunningout

      - alert: OutlayApprovalWaiting
        expr: time() - max by (ledger, agent_service) (outlay_approval_oldest_timestamp_seconds) > 300
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent_service }} has waited {{ $value | humanizeDuration }} for an approval."
          runbook: docs/runbooks.md#outlayapprovalwaiting

      - alert: OutlayHoldOverrun
        expr: kind:outlay_irregular_charge_age_seconds:min{kind="overrun"} < 900
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent_service }} was billed more than was held for {{ $labels.model }}."
          runbook: docs/runbooks.md#outlayholdoverrun

      - alert: OutlayCallsUnenforceable
        expr: mode:outlay_refusal_age_seconds:min{mode="unenforceable"} < 900
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent_service }} is refused because {{ $labels.limit }} cannot be bounded."
          runbook: docs/runbooks.md#outlaycallsunenforceable

      - alert: OutlayCallsGivingUp
        expr: mode:outlay_refusal_age_seconds:min{mode="busy"} < 900
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent_service }} gave up waiting for other calls' holds on {{ $labels.limit }}."
          runbook: docs/runbooks.md#outlaycallsgivingup

      - alert: OutlayFailingOpen
        expr: mode:outlay_refusal_age_seconds:min{mode="fail_open"} < 900
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.agent_service }} made calls that no budget checked."
          runbook: docs/runbooks.md#outlayfailingopen

      - alert: OutlayCountersLost
        expr: min by (ledger) (kind:outlay_irregular_charge_age_seconds:min{kind="lost"}) < 900
        labels: {severity: critical}
        annotations:
          summary: Counters went missing from the store, so some budgets have started again.
          runbook: docs/runbooks.md#outlaycounterslost

  - name: outlay-health
    rules:
      - alert: OutlaySidecarDown
        expr: count by (job) (up{job=~".*outlay.*"} == 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of the sidecars in job {{ $labels.job }} cannot be scraped."
          runbook: docs/runbooks.md#outlaysidecardown

      - alert: OutlayLedgerUnwatched
        expr: absent(outlay_holds) unless on () outlay_store_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No sidecar reports the ledger, so no budget alert can fire.
          runbook: docs/runbooks.md#outlayledgerunwatched

      - alert: OutlayStoreDown
        expr: count(outlay_store_up == 0)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} of the sidecars cannot use the store, and refuse every request."
          runbook: docs/runbooks.md#outlaystoredown

      - alert: OutlayPolicyNotReloaded
        expr: count(outlay_policy_valid == 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of the sidecars rejected the policy file, and keep the last good one."
          runbook: docs/runbooks.md#outlaypolicynotreloaded
