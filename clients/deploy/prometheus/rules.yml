groups:
  - name: helmgemm
    rules:
      - record: tenant:helmgemm_watts
        expr: sum by (tenant, source) (rate(helmgemm_request_energy_joules_total[5m]))
      - record: model:helmgemm_watts
        expr: sum by (model, source) (rate(helmgemm_request_energy_joules_total[5m]))
      # Replicas on one node each report its devices' whole idle draw, so that counts once.
      - record: fleet:helmgemm_watts
        expr: >
          sum(rate(helmgemm_meter_energy_joules_total{part=~"requests|server"}[5m]))
          + sum(max by (node, meter) (sum without (source) (rate(helmgemm_meter_energy_joules_total{part="idle"}[5m]))))
      - alert: HelmgemmLedgerDown
        expr: helmgemm_ledger_up == 0
        for: 1m
        annotations:
          summary: "{{ $labels.instance }} cannot write its ledger, and refuses requests"
