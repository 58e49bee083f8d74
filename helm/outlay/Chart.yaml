apiVersion: v2
name: outlay
description: Hard budgets for AI agents, put on a workload with one annotation
type: application
version: 0.1.0
appVersion: 0.1.0
# Webhook match conditions and validating admission policies are stable from 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [agents, budgets, llm, opentelemetry]
