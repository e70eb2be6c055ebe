# Needs cargo, a C compiler, a static libc and CA roots.
ARG BUILD_IMAGE=rust:1.95-slim-bookworm
# Needs nothing. Choose one with a shell for `dlq replay --fix`.
ARG RUNTIME_IMAGE=scratch

FROM ${BUILD_IMAGE} AS build
ARG PROFILE=release
# Static, so that the binary can also be copied into any worker's image, for `spillway exec`.
# Naming a target, below, keeps this flag away from procedural macros.
ENV RUSTFLAGS="-C target-feature=+crt-static"
WORKDIR /build

# Dependencies get a layer of their own, which a change to src/ leaves in the cache.
COPY Cargo.toml Cargo.lock ./
RUN mkdir src && touch src/lib.rs && echo 'fn main() {}' > src/main.rs \
    && cargo build --locked --profile "$PROFILE" --target host-tuple \
    && rm -r src

COPY build.rs ./
COPY src src
# Without the touch, cargo could take the stubs' build for the newer one.
RUN touch src/lib.rs src/main.rs \
    && cargo build --locked --profile "$PROFILE" --target host-tuple \
    && mkdir -p /out/store \
    && cp target/*-linux-*/*/spillway /out/

FROM ${RUNTIME_IMAGE}
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/spillway /usr/local/bin/
COPY --from=build --chown=65532:65532 /out/store /var/lib/spillway
COPY LICENSE /usr/share/doc/spillway/

ENV PATH=/usr/local/bin:/usr/bin:/bin \
    SPILLWAY_STORE_DIR=/var/lib/spillway
# The only place that Spillway writes, so the root filesystem can be read-only.
VOLUME /var/lib/spillway
# A spillway.yaml here is found by every command. Without one, use `run --upstream NAME=URL`.
WORKDIR /etc/spillway
# Numeric, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
EXPOSE 7420 7421
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s CMD ["spillway", "health"]
ENTRYPOINT ["spillway"]
CMD ["run"]
