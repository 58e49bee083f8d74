# promtool test rules dashboards/prometheus/alerts.test.yaml
# Time starts at zero, and there is one sample a minute. Instances a and b share a ledger.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: the first exhaustion ever fires once, and clears
    interval: 1m
    input_series:
      - series: outlay_refusal_last_timestamp_seconds{instance="a", agent_service="support", scope="run", limit="max_cost", mode="enforce"}
        values: _x5 290x30
      - series: outlay_refusal_last_timestamp_seconds{instance="b", agent_service="support", scope="run", limit="max_cost", mode="enforce"}
        values: _x5 290x30
      - series: outlay_refusal_last_timestamp_seconds{instance="a", agent_service="trial", scope="run", limit="max_cost", mode="shadow"}
        values: 0+60x35
    alert_rule_test:
      - {alertname: OutlayBudgetExhausted, eval_time: 4m}
      - alertname: OutlayBudgetExhausted
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, agent_service: support, scope: run, limit: max_cost, mode: enforce}
            exp_annotations:
              summary: support was stopped by max_cost of one run.
              runbook: docs/runbooks.md#outlaybudgetexhausted
      - {alertname: OutlayBudgetExhausted, eval_time: 21m}
      - {alertname: OutlayStandingBudgetExhausted, eval_time: 5m}
      - {alertname: OutlayCallsUnenforceable, eval_time: 5m}
      - {alertname: OutlayCallsGivingUp, eval_time: 5m}
      - {alertname: OutlayFailingOpen, eval_time: 5m}

  - name: other refusals
    interval: 1m
    input_series:
      - series: outlay_refusal_last_timestamp_seconds{agent_service="support", budget="monthly", scope="standing", limit="max_cost", mode="enforce"}
        values: 0+0x5
      - series: outlay_refusal_last_timestamp_seconds{agent_service="support", limit="max_cost", mode="unenforceable"}
        values: 0+0x5
      - series: outlay_refusal_last_timestamp_seconds{agent_service="support", limit="max_cost", mode="busy"}
        values: 0+0x5
      - series: outlay_refusal_last_timestamp_seconds{agent_service="support", mode="fail_open"}
        values: 0+0x5
    alert_rule_test:
      - {alertname: OutlayBudgetExhausted, eval_time: 1m}
      - alertname: OutlayStandingBudgetExhausted
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, agent_service: support, budget: monthly, scope: standing, limit: max_cost, mode: enforce}
            exp_annotations:
              summary: Budget monthly is refusing support on max_cost.
              runbook: docs/runbooks.md#outlaystandingbudgetexhausted
      - alertname: OutlayCallsUnenforceable
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, agent_service: support, limit: max_cost, mode: unenforceable}
            exp_annotations:
              summary: support is refused because max_cost cannot be bounded.
              runbook: docs/runbooks.md#outlaycallsunenforceable
      - alertname: OutlayCallsGivingUp
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, agent_service: support, limit: max_cost, mode: busy}
            exp_annotations:
              summary: support gave up waiting for other calls' holds on max_cost.
              runbook: docs/runbooks.md#outlaycallsgivingup
      - alertname: OutlayFailingOpen
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, agent_service: support, mode: fail_open}
            exp_annotations:
              summary: support made calls that no budget checked.
              runbook: docs/runbooks.md#outlayfailingopen

  - name: a high share of runs exhausted
    interval: 1m
    input_series:
      # A new service, all of whose runs ended before its first scrape.
      - {series: 'outlay_run_first_timestamp_seconds{agent_service="new"}', values: _x10 590x90}
      - {series: 'outlay_runs_total{agent_service="new", status="ok"}', values: _x10 6x90}
      - {series: 'outlay_runs_total{agent_service="new", status="budget_exhausted"}', values: _x10 6x90}
      # A bad day, long before this Prometheus started.
      - {series: 'outlay_run_first_timestamp_seconds{agent_service="old"}', values: -90000x100}
      - {series: 'outlay_runs_total{agent_service="old", status="budget_exhausted"}', values: 900x100}
      # Too few runs, unless each replica's were counted.
      - {series: 'outlay_run_first_timestamp_seconds{agent_service="rare"}', values: 0+0x100}
      - {series: 'outlay_runs_total{instance="a", agent_service="rare", status="budget_exhausted"}', values: 3x100}
      - {series: 'outlay_runs_total{instance="b", agent_service="rare", status="budget_exhausted"}', values: 3x100}
      # Many runs, and a low share.
      - {series: 'outlay_runs_total{agent_service="busy", status="ok"}', values: 0+20x100}
      - {series: 'outlay_runs_total{agent_service="busy", status="budget_exhausted"}', values: 0+1x100}
    alert_rule_test:
      - {alertname: OutlayRunsOftenExhausted, eval_time: 9m}
      - alertname: OutlayRunsOftenExhausted
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, agent_service: new}
            exp_annotations:
              summary: 50% of new's runs in the last hour ended at a cap.
              runbook: docs/runbooks.md#outlayrunsoftenexhausted
      - {alertname: OutlayRunsOftenExhausted, eval_time: 75m}

  - name: a standing budget nearly spent
    interval: 1m
    input_series:
      - {series: 'outlay_standing_spent{instance="a", budget="monthly", counter="tenant=acme", limit="max_cost", mode="enforce"}', values: 89 92}
      - {series: 'outlay_standing_cap{instance="a", budget="monthly", counter="tenant=acme", limit="max_cost", mode="enforce"}', values: 100 100}
      - {series: 'outlay_standing_spent{instance="b", budget="monthly", counter="tenant=acme", limit="max_cost", mode="enforce"}', values: 89 92}
      - {series: 'outlay_standing_cap{instance="b", budget="monthly", counter="tenant=acme", limit="max_cost", mode="enforce"}', values: 100 100}
      - {series: 'outlay_standing_spent{budget="trial", mode="shadow"}', values: 100 100}
      - {series: 'outlay_standing_cap{budget="trial", mode="shadow"}', values: 100 100}
      - {series: 'outlay_standing_spent{budget="rate", window="minute", mode="enforce"}', values: 100 100}
      - {series: 'outlay_standing_cap{budget="rate", window="minute", mode="enforce"}', values: 100 100}
      - {series: 'outlay_standing_spent{budget="ban", mode="enforce"}', values: 1 1}
      - {series: 'outlay_standing_cap{budget="ban", mode="enforce"}', values: 0 0}
    alert_rule_test:
      - {alertname: OutlayStandingBudgetNearlySpent, eval_time: 0m}
      - alertname: OutlayStandingBudgetNearlySpent
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, budget: monthly, counter: tenant=acme, limit: max_cost}
            exp_annotations:
              summary: Budget monthly for tenant=acme has used 92% of max_cost.
              runbook: docs/runbooks.md#outlaystandingbudgetnearlyspent

  - name: a standing budget on course to run out, halfway through its day
    interval: 1m
    input_series:
      - {series: 'outlay_standing_start_timestamp_seconds{budget="daily"}', values: -43200x40}
      - {series: 'outlay_standing_reset_timestamp_seconds{budget="daily"}', values: 43200x40}
      - {series: 'outlay_standing_spent{budget="daily", counter="ahead", limit="max_cost", mode="enforce"}', values: 70x40}
      - {series: 'outlay_standing_cap{budget="daily", counter="ahead", limit="max_cost", mode="enforce"}', values: 100x40}
      - {series: 'outlay_standing_spent{budget="daily", counter="surging", limit="max_cost", mode="enforce"}', values: 5+0.5x40}
      - {series: 'outlay_standing_cap{budget="daily", counter="surging", limit="max_cost", mode="enforce"}', values: 100x40}
      - {series: 'outlay_standing_spent{budget="daily", counter="steady", limit="max_cost", mode="enforce"}', values: 40+0.05x40}
      - {series: 'outlay_standing_cap{budget="daily", counter="steady", limit="max_cost", mode="enforce"}', values: 100x40}
    alert_rule_test:
      - {alertname: OutlayStandingBudgetRunningOut, eval_time: 10m}
      - alertname: OutlayStandingBudgetRunningOut
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, budget: daily, counter: ahead, limit: max_cost}
            exp_annotations:
              summary: Budget daily for ahead is on course to reach max_cost before it resets.
              runbook: docs/runbooks.md#outlaystandingbudgetrunningout
          - exp_labels: {severity: warning, budget: daily, counter: surging, limit: max_cost}
            exp_annotations:
              summary: Budget daily for surging is on course to reach max_cost before it resets.
              runbook: docs/runbooks.md#outlaystandingbudgetrunningout

  - name: an approval waiting
    interval: 1m
    input_series:
      - {series: 'outlay_approval_oldest_timestamp_seconds{agent_service="support"}', values: 0+0x7 stale}
    alert_rule_test:
      - {alertname: OutlayApprovalWaiting, eval_time: 4m}
      - alertname: OutlayApprovalWaiting
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, agent_service: support}
            exp_annotations:
              summary: support has waited 6m 0s for an approval.
              runbook: docs/runbooks.md#outlayapprovalwaiting
      - {alertname: OutlayApprovalWaiting, eval_time: 9m}

  - name: an overrun, then lost counters
    interval: 1m
    input_series:
      - {series: 'outlay_irregular_charge_last_timestamp_seconds{agent_service="support", model="small", kind="overrun"}', values: 0+0x30}
      - {series: 'outlay_irregular_charge_last_timestamp_seconds{agent_service="support", model="small", kind="lost"}', values: _x20 1190x10}
    alert_rule_test:
      - {alertname: OutlayCountersLost, eval_time: 1m}
      - alertname: OutlayHoldOverrun
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, agent_service: support, model: small, kind: overrun}
            exp_annotations:
              summary: support was billed more than was held for small.
              runbook: docs/runbooks.md#outlayholdoverrun
      - {alertname: OutlayHoldOverrun, eval_time: 20m}
      - alertname: OutlayCountersLost
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Counters went missing from the store, so some budgets have started again.
              runbook: docs/runbooks.md#outlaycounterslost

  - name: the sidecar goes down
    interval: 1m
    input_series:
      - {series: 'up{job="outlay"}', values: 1x9 0+0x10}
      - {series: 'up{job="unrelated"}', values: 0+0x20}
      - {series: outlay_holds, values: 0+0x9 stale}
    alert_rule_test:
      - {alertname: OutlaySidecarDown, eval_time: 12m}
      - {alertname: OutlayLedgerUnwatched, eval_time: 9m}
      - alertname: OutlaySidecarDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: outlay}
            exp_annotations:
              summary: 1 of the sidecars in job outlay cannot be scraped.
              runbook: docs/runbooks.md#outlaysidecardown
      - alertname: OutlayLedgerUnwatched
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No sidecar reports the ledger, so no budget alert can fire.
              runbook: docs/runbooks.md#outlayledgerunwatched

  - name: the store goes down, which pages once, and the policy breaks
    interval: 1m
    input_series:
      - {series: 'outlay_store_up{instance="a"}', values: 1x9 0+0x10}
      - {series: 'outlay_store_up{instance="b"}', values: 1x9 0+0x10}
      - {series: 'outlay_policy_valid{instance="a"}', values: 1x9 0+0x10}
      - {series: outlay_holds, values: 0+0x9 stale}
    alert_rule_test:
      - {alertname: OutlayStoreDown, eval_time: 9m}
      - {alertname: OutlayPolicyNotReloaded, eval_time: 9m}
      - {alertname: OutlayLedgerUnwatched, eval_time: 16m}
      - alertname: OutlayStoreDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: 2 of the sidecars cannot use the store, and refuse every request.
              runbook: docs/runbooks.md#outlaystoredown
      - alertname: OutlayPolicyNotReloaded
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 1 of the sidecars rejected the policy file, and keep the last good one.
              runbook: docs/runbooks.md#outlaypolicynotreloaded
