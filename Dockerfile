# `haltable serve`. See docs/service.md.
ARG BUILDER=rust:1.95-bookworm
ARG BASE=debian:bookworm-slim

FROM $BUILDER AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --package haltable-agents

FROM $BASE
# tini reaps what a killed command leaves behind. Add what your agents need: python3, git, chromium.
ARG PACKAGES=""
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl tini $PACKAGES \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home haltable \
    && install --directory --owner haltable --group haltable --mode 700 /state /work
COPY --from=build /src/target/release/haltable /usr/local/bin/

USER 10001
ENV XDG_STATE_HOME=/state
WORKDIR /work
VOLUME /state /work
EXPOSE 8080
HEALTHCHECK CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://127.0.0.1:8080/readyz"]
ENTRYPOINT ["tini", "--", "haltable", "serve", "--listen", "0.0.0.0:8080"]
