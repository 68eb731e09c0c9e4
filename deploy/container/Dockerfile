# From the project's root: docker build -f deploy/container/Dockerfile -t heyday .
FROM rust:1.95-bookworm AS build
# Leave it empty for the plain build.
ARG FEATURES=full
WORKDIR /source
COPY . .
RUN cargo install --locked --path crates/heyday --features "$FEATURES" --root /heyday

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl libssl3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /var/lib/heyday --create-home heyday
COPY --from=build /heyday/bin/heyday /usr/bin/heyday
USER 10001
WORKDIR /var/lib/heyday
VOLUME /var/lib/heyday
ENV HEYDAY_DATA=/var/lib/heyday/data HEYDAY_LISTEN=0.0.0.0:7400 HEYDAY_METRICS_LISTEN=0.0.0.0:7400
EXPOSE 7400
HEALTHCHECK CMD ["curl", "--fail", "--silent", "http://127.0.0.1:7400/healthz"]
ENTRYPOINT ["heyday"]
CMD ["serve"]
