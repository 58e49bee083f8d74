apiVersion: 1
providers:
  - name: Outlay
    folder: Outlay
    type: file
    options:
      path: /etc/outlay/dashboards
