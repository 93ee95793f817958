# The farm as a container image, for amd64 and arm64. docs/how-to/containers.md says how to run it.
ARG BASE=debian:bookworm-slim
FROM $BASE

# First only what decides the dependencies, so that a change to the code does not install them again.
WORKDIR /opt/wheelfarm
COPY pyproject.toml constraints.txt ./
COPY scripts/install scripts/
COPY deploy/emulator.sh deploy/
COPY common/wheelfarm_common/__init__.py common/wheelfarm_common/
# The farm makes its own database cluster, in its home. No two containers should share a TLS key either.
RUN mkdir -p /etc/postgresql-common/createcluster.d \
    && echo 'create_main_cluster = false' > /etc/postgresql-common/createcluster.d/wheelfarm.conf \
    && apt-get update -qq \
    && apt-get install -qq --no-install-recommends passwd tini >/dev/null \
    && touch README.md \
    && PYTHONDONTWRITEBYTECODE=1 PIP_NO_CACHE_DIR=1 scripts/install \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb /etc/ssl/private/ssl-cert-snakeoil.key \
    && useradd --uid 1000 --create-home farm \
    && install -d -o farm -g farm /var/lib/wheelfarm /var/cache/wheelfarm /etc/wheelfarm /work
COPY . .
RUN .venv/bin/pip install -qq --no-cache-dir --no-deps -e . \
    && .venv/bin/python -m compileall -qq common master migrations slave

ENV PATH=/opt/wheelfarm/.venv/bin:$PATH \
    LANG=C.UTF-8 \
    WHEELFARM_HOME=/var/lib/wheelfarm \
    WHEELFARM_CACHE=/var/cache/wheelfarm
USER 1000:1000
VOLUME /var/lib/wheelfarm /var/cache/wheelfarm
WORKDIR /work
EXPOSE 8080 5555
# tini collects the processes that PostgreSQL and the sandboxes leave to process 1.
ENTRYPOINT ["tini", "--"]
CMD ["wheelfarm", "up", "--http", "0.0.0.0:8080"]
