FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH=amd64
RUN scripts/release "linux/$TARGETARCH" && mkdir dist/state && tar -xzf dist/weir_*.tar.gz -C dist

# It has the roots that TLS to Redis and to issuers of JWTs needs, and no shell.
FROM gcr.io/distroless/static-debian13:nonroot
COPY --from=build /src/dist/weir /usr/local/bin/
COPY --from=build /src/dist/LICENSE /src/dist/NOTICES /usr/share/doc/weir/
COPY --from=build --chown=65532:65532 /src/dist/state /var/lib/weir
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
# The policy is weir.yaml in this directory. The admin port stays on loopback.
WORKDIR /etc/weir
ENV WEIR_HTTP=:8080 WEIR_GRPC=:8081 WEIR_METRICS=:9070 WEIR_STATE=/var/lib/weir WEIR_LOG_FORMAT=json
VOLUME /var/lib/weir
EXPOSE 8080 8081 9070
ENTRYPOINT ["/usr/local/bin/weir"]
CMD ["serve"]
