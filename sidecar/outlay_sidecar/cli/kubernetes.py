"""`outlay webhook`, `pod-setup` and `pod-sidecar`: the commands that run in a cluster.

Each imports what it needs when it is called, so that `outlay --help` stays quick.
"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from outlay_sidecar.cli.serve import start_logging

_WEBHOOK_URL = Option(envvar="OUTLAY_WEBHOOK_URL")
_WEBHOOK_CA = Option(envvar="OUTLAY_WEBHOOK_CA", help="The webhook's authority, as PEM.")
_IDENTITY_FILE = Option(envvar="OUTLAY_IDENTITY_FILE", help="The pod's token for the webhook.")


def webhook(
    config: Annotated[Path, Option(help="The settings that the chart writes.")],
    policy: Annotated[Path, Option(exists=True, help="The policy for per-pod sidecars.")],
    tls: Annotated[Path, Option(exists=True, help="A folder with tls.crt, tls.key and ca.crt.")],
    service_account: Annotated[Path, Option(exists=True, help="A folder with token and ca.crt.")],
    token: Annotated[str, Option(envvar="OUTLAY_TOKEN", help="For pods without a sidecar.")],
    redis: Annotated[str, Option(envvar="OUTLAY_REDIS_URL", help="For per-pod sidecars.")],
    api_host: Annotated[str, Option(envvar="KUBERNETES_SERVICE_HOST")],
    api_port: Annotated[int, Option(envvar="KUBERNETES_SERVICE_PORT")],
    redis_tls: Annotated[
        Path | None, Option(exists=True, help="A folder of files that the Redis URL names.")
    ] = None,
    port: int = 9443,
) -> None:
    """Serve the Kubernetes admission webhook. The chart runs this."""
    import uvloop

    from outlay_sidecar.kubernetes.api_server import ApiServer
    from outlay_sidecar.kubernetes.config import load_config
    from outlay_sidecar.kubernetes.webhook import Certificate, CredentialSource, Webhook

    start_logging()
    api_server = ApiServer(api_host, api_port, service_account)
    credentials = CredentialSource(token, redis, redis_tls, policy)
    uvloop.run(Webhook(load_config(config), api_server, Certificate(tls), credentials).serve(port))


def pod_setup(
    volume: Annotated[Path, Argument(exists=True)],
    webhook_url: Annotated[str, _WEBHOOK_URL] = "",
    webhook_ca: Annotated[str, _WEBHOOK_CA] = "",
    identity_file: Annotated[Path | None, _IDENTITY_FILE] = None,
) -> None:
    """Copy the guard into a pod's volume, with the agent token if the pod has no sidecar."""
    from outlay_sidecar.kubernetes.pod_setup import fill_volume

    token = None
    if identity_file:
        import uvloop

        from outlay_sidecar.kubernetes.credentials import CentralCredentials, WebhookClient

        client = WebhookClient(webhook_url, webhook_ca, identity_file)
        token = uvloop.run(client.fetch_with_retries(CentralCredentials)).token
    fill_volume(volume, token)


def pod_sidecar(
    webhook_url: Annotated[str, _WEBHOOK_URL],
    webhook_ca: Annotated[str, _WEBHOOK_CA],
    identity_file: Annotated[Path, _IDENTITY_FILE],
    state: Annotated[Path, Option(exists=True, help="A folder that agents cannot see.")],
    port: Annotated[int, Option(help="For agents, on loopback.")],
    metrics_host: Annotated[str, Option()],
    metrics_port: Annotated[int, Option(help="For probes and Prometheus.")],
    refresh_seconds: Annotated[float, Option(help="How often to ask for the policy.")],
) -> None:
    """Serve the agents of one pod."""
    import uvloop

    from outlay_sidecar.kubernetes.credentials import WebhookClient
    from outlay_sidecar.kubernetes.pod_sidecar import PodSidecar

    start_logging()
    client = WebhookClient(webhook_url, webhook_ca, identity_file)
    uvloop.run(PodSidecar(client, state, refresh_seconds).serve(port, (metrics_host, metrics_port)))
