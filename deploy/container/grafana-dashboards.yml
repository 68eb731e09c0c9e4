apiVersion: 1
providers:
  - { name: heyday, type: file, options: { path: /etc/grafana/heyday } }
