# Any Debian or Ubuntu image with Python 3.11 or later and its venv module.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
# An init container uses this static shell to read the PYTHONPATH of an agent's image.
RUN apt-get update && apt-get install --yes --no-install-recommends busybox-static
COPY pyproject.toml README.md LICENSE NOTICE /source/
COPY instrumentation /source/instrumentation
COPY sidecar /source/sidecar
RUN python3 -m venv /opt/outlay \
    && /opt/outlay/bin/pip install --no-cache-dir /source \
    && /opt/outlay/bin/pip uninstall --yes pip setuptools \
    && cp /bin/busybox /opt/outlay/bin/
# Convert the price data now, not in every pod as it starts.
RUN XDG_CACHE_HOME=/opt/outlay/cache /opt/outlay/bin/python \
        -c "from outlay_sidecar.pricing import Catalog; Catalog({}).warm()" \
    && chmod -R a+rX /opt/outlay/cache

FROM ${BASE}
LABEL org.opencontainers.image.title="Outlay" \
      org.opencontainers.image.description="Hard budgets for AI agents" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /opt/outlay /opt/outlay
RUN install -d -o 65532 -g 0 -m 770 /var/lib/outlay
ENV PATH=/opt/outlay/bin:/usr/local/bin:/usr/bin:/bin \
    PYTHONUNBUFFERED=1 \
    XDG_CACHE_HOME=/opt/outlay/cache \
    OUTLAY_HOME=/var/lib/outlay \
    OUTLAY_HOST=0.0.0.0
USER 65532:65532
EXPOSE 7878
ENTRYPOINT ["outlay"]
CMD ["serve"]
