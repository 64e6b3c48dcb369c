# Envoy asks Weir, which counts in Valkey. See docs/install.md.
name: weir

services:
  envoy:
    image: envoyproxy/envoy:v1.40.2
    volumes: ["./envoy.yaml:/etc/envoy/envoy.yaml:ro"]
    ports: ["127.0.0.1:10000:10000"]
    depends_on: [weir]

  weir:
    build: ../..
    environment:
      WEIR_STORE: redis://valkey:6379
      WEIR_ADMIN: ":6070"
      WEIR_ADMIN_TOKEN: ${WEIR_ADMIN_TOKEN:?set it to a secret of your own, for the dashboard}
    # A directory, since a mounted file does not follow an editor that replaces it.
    volumes: ["./policy:/etc/weir:ro"]
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:6070:6070"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 35s
    depends_on:
      valkey: {condition: service_healthy}

  valkey:
    image: valkey/valkey:9.1
    command: [valkey-server, --appendonly, "yes", --maxmemory, 256mb, --maxmemory-policy, noeviction]
    volumes: ["tallies:/data"]
    healthcheck:
      test: [CMD, valkey-cli, ping]
      interval: 2s
      retries: 15

volumes:
  tallies:
