# Untested: this file has not been built or run. From the root of the repository:
#   docker build -f deploy/Dockerfile -t selectgate .

# PostgreSQL's parser is C, so the build needs a compiler and the image needs glibc.
FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN go build -trimpath -ldflags=-s -o /selectgate ./cmd/selectgate

FROM debian:bookworm-slim
RUN groupadd --gid 10001 selectgate \
 && useradd --uid 10001 --gid 10001 --no-create-home --home-dir /var/lib/selectgate --shell /usr/sbin/nologin selectgate \
 && install -d -m 0700 -o selectgate -g selectgate /var/lib/selectgate
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /selectgate /usr/local/bin/
USER 10001:10001
VOLUME /var/lib/selectgate
EXPOSE 6543 6306 9643
# This asks the running gateway over its control socket.
HEALTHCHECK CMD ["selectgate", "status"]
ENTRYPOINT ["selectgate"]
CMD ["serve"]
