"""The admission webhook, and what the containers that it adds to a pod run."""
