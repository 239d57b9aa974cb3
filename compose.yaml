# Three nodes, with their files in an S3 server and their log in PostgreSQL. See docs/cluster.md.
#
#   FULMAR_ADMIN_PASSWORD=choose-one STORAGE_PASSWORD=$(openssl rand -hex 16) docker compose up
name: fulmar

x-s3-login: &s3-login
  AWS_ACCESS_KEY_ID: fulmar
  AWS_SECRET_ACCESS_KEY: ${STORAGE_PASSWORD:?set it to letters and digits}

x-node: &node
  build: .
  restart: unless-stopped
  stop_grace_period: 20s
  depends_on:
    bucket: { condition: service_completed_successfully }
    postgres: { condition: service_healthy }
  environment:
    <<: *s3-login
    AWS_ENDPOINT_URL: http://s3:8333
    AWS_ALLOW_HTTP: "true"
    AWS_DEFAULT_REGION: us-east-1
    FULMAR_DB: s3://fulmar/db
    FULMAR_LOG: postgres://fulmar:${STORAGE_PASSWORD}@postgres/fulmar?sslmode=disable
    FULMAR_CLUSTER: 0.0.0.0:7482
    FULMAR_ADMIN_PASSWORD: ${FULMAR_ADMIN_PASSWORD:?choose a password for admin}
    # Only these containers share the network, and the ports below are published on loopback.
    FULMAR_ALLOW_PLAINTEXT: "true"
  # Each node sizes its caches by its limit.
  mem_limit: ${NODE_MEMORY:-2g}

services:
  node1:
    <<: *node
    command: serve --advertise node1
    ports: ["127.0.0.1:7480:7480", "127.0.0.1:7432:7432"]
  node2:
    <<: *node
    command: serve --advertise node2
    ports: ["127.0.0.1:7580:7480", "127.0.0.1:7532:7432"]
  node3:
    <<: *node
    command: serve --advertise node3
    ports: ["127.0.0.1:7680:7480", "127.0.0.1:7632:7432"]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: fulmar
      POSTGRES_PASSWORD: ${STORAGE_PASSWORD}
    volumes: ["log:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, which it does not serve until it has been set up.
      test: pg_isready --host 127.0.0.1 --username fulmar
      interval: 2s
      retries: 30

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command: server -s3 -dir=/data -ip=s3 -ip.bind=0.0.0.0 -master.telemetry=false
    environment: *s3-login
    volumes: ["files:/data"]

  # Makes the bucket, and ends once it is there.
  bucket:
    image: curlimages/curl
    depends_on: [s3]
    environment: *s3-login
    entrypoint: [sh, -c]
    command:
      - |
        s3() {
          curl --silent --fail --output /dev/null --aws-sigv4 aws:amz:us-east-1:s3 \
            --user "$$AWS_ACCESS_KEY_ID:$$AWS_SECRET_ACCESS_KEY" \
            --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "$$@" http://s3:8333/fulmar
        }
        for attempt in $$(seq 120); do
          s3 --head || s3 --request PUT && exit
          sleep 1
        done
        exit 1

volumes:
  files:
  log:
