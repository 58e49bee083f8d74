"""Where work leaves or enters a scope, by the module whose import sets the hook."""

HOOKS: dict[str, str] = {
    module: f"outlay.hooks.context.{hook}"
    for module, hook in {
        "threading": "threads:install_for_threads",
        "concurrent.futures._base": "threads:install_for_callbacks",
        "concurrent.futures.thread": "threads:install_for_executors",
        "concurrent.futures.process": "processes:install_for_executors",
        "multiprocessing.process": "processes:install_for_processes",
        "multiprocessing.pool": "processes:install_for_pools",
        "subprocess": "commands:install_for_subprocess",
        "outlay.scopes": "commands:install_for_system",
        "uvloop": "commands:install_for_uvloop",
        "opentelemetry.sdk.trace": "traces:install",
        "http.client": "clients:install_for_http_client",
        "httpcore": "clients:install_for_httpcore",
        "httpcore2": "clients:install_for_httpcore",
        "aiohttp": "clients:install_for_aiohttp",
        "uvicorn.config": "servers:install_for_uvicorn",
        "hypercorn.app_wrappers": "servers:install_for_hypercorn",
        "starlette.applications": "servers:install_for_starlette",
        "django.core.handlers.asgi": "servers:install_for_django_asgi",
        "django.core.handlers.wsgi": "servers:install_for_django_wsgi",
        "flask.app": "servers:install_for_flask",
    }.items()
}
