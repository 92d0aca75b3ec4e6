# docker build -t hostler .
# docker run -p 8080:8080 -p 8443:8443 -p 8443:8443/udp -v hostler:/var/lib/hostler --stop-timeout 45 hostler
#
# Docker's own stop timeout of 10 seconds is under timeouts.drain.

FROM rust:1.95-bookworm AS build
WORKDIR /src
# In one piece: Cargo reads every member of the workspace, and the binary embeds guest-sdk and wit through relative links.
COPY . .
RUN cargo build --release --locked --package hostler --bin hostler

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 hostler \
    && useradd --uid 10001 --gid hostler --no-create-home --home-dir /var/lib/hostler --shell /usr/sbin/nologin hostler \
    && install -d -o hostler -g hostler -m 0700 /var/lib/hostler
COPY --from=build /src/target/release/hostler /usr/local/bin/hostler
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
VOLUME /var/lib/hostler
# The state is .hostler in here. That is the default, so `docker exec CONTAINER hostler apps` needs no --state.
WORKDIR /var/lib/hostler
EXPOSE 8080/tcp 8443/tcp 8443/udp
ENTRYPOINT ["hostler"]
CMD ["serve", "--http", "0.0.0.0:8080", "--https", "0.0.0.0:8443"]
