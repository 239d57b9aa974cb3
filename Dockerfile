FROM rust:1-trixie AS build
WORKDIR /fulmar
COPY . .
RUN cargo build --release --locked --bin fulmar

FROM debian:trixie-slim
# The certificates are for buckets and URLs.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 fulmar \
    && install --directory --owner fulmar /data
COPY --from=build /fulmar/target/release/fulmar /usr/local/bin/
USER 10001
WORKDIR /data
VOLUME /data
# These addresses are beyond loopback, so the server asks for TLS or FULMAR_ALLOW_PLAINTEXT.
ENV FULMAR_DB=/data/db \
    FULMAR_HTTP=0.0.0.0:7480 \
    FULMAR_FLIGHT=0.0.0.0:7481 \
    FULMAR_POSTGRES=0.0.0.0:7432
EXPOSE 7480 7481 7432
ENTRYPOINT ["fulmar"]
CMD ["serve"]
