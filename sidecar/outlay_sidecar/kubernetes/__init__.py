"""The admission webhook, and the programs that it adds to a pod.

`webhook` receives each new pod and `injection` rewrites it. The `pod_*` modules run inside it.
"""
