receivers:
  otlp:
    protocols:
      grpc: {endpoint: "0.0.0.0:4317"}
      http: {endpoint: "0.0.0.0:4318"}

exporters:
  # Prints spans and events. Put your tracing and logging backends in its place.
  debug: {verbosity: normal}
  prometheus: {endpoint: "0.0.0.0:8889"}

service:
  pipelines:
    traces: {receivers: [otlp], exporters: [debug]}
    logs: {receivers: [otlp], exporters: [debug]}
    metrics: {receivers: [otlp], exporters: [prometheus]}
