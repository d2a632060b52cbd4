# Any two will do if the first has Rust and a C compiler, and the second a glibc that is no older.
ARG BUILD_IMAGE=docker.io/library/rust:1.95-slim-bookworm
ARG RUN_IMAGE=docker.io/library/debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /source
COPY . .
# The two caches keep the dependencies, so that a change to Tidings builds only Tidings.
# Cargo goes by files' times, which say nothing of a cache that another checkout filled.
RUN --mount=type=cache,id=tidings-cargo,target=/cache/cargo \
    --mount=type=cache,id=tidings-target,target=/cache/target \
    touch src/lib.rs && \
    CARGO_HOME=/cache/cargo cargo build --profile dist --locked --target-dir /cache/target && \
    install -D -s /cache/target/dist/tidings /built/tidings && \
    mkdir /built/empty

FROM ${RUN_IMAGE}
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /built/tidings /usr/local/bin/tidings
# A new volume takes its owner from the folder that it is mounted on.
COPY --from=build --chown=65532:65532 /built/empty /data
COPY --from=build --chown=65532:65532 /built/empty /backups
USER 65532:65532
WORKDIR /data
VOLUME /data
# An address without a port takes the one in PORT, which hosting platforms set, or else 8080.
ENV TIDINGS_LISTEN=0.0.0.0 TIDINGS_DATA_DIR=/data
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["tidings", "health"]
STOPSIGNAL SIGTERM
ENTRYPOINT ["tidings"]
CMD ["serve"]
