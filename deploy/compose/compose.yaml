# Untested: this file has not been run. It puts a gateway in front of an empty PostgreSQL database.
#   export ADMIN_PASSWORD=... READER_PASSWORD=... AGENT_PASSWORD=...
#   docker compose -f deploy/compose/compose.yaml up --build
#   PGPASSWORD=$AGENT_PASSWORD psql 'postgres://agent@127.0.0.1:6543/shop?sslmode=require'
name: selectgate

services:
  gateway:
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    stop_grace_period: 20s # running calls get 10
    environment:
      READER_PASSWORD: ${READER_PASSWORD:?}
      AGENT_PASSWORD: ${AGENT_PASSWORD:?}
    volumes:
      - ./selectgate.yaml:/etc/selectgate/selectgate.yaml:ro
      - state:/var/lib/selectgate
    ports: ["127.0.0.1:6543:6543", "127.0.0.1:9643:9643"]
    networks: [agents, database]
    depends_on:
      db: {condition: service_healthy}
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  db:
    image: postgres:18
    environment:
      POSTGRES_DB: shop
      POSTGRES_PASSWORD: ${ADMIN_PASSWORD:?}
      READER_PASSWORD: ${READER_PASSWORD:?}
    volumes:
      - ./reader.sql:/docker-entrypoint-initdb.d/reader.sql:ro
      - data:/var/lib/postgresql
    networks: [database]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 30

# Put agents on the first network only, so that the gateway is their one way to the database.
networks:
  agents:
  database: {internal: true}

volumes:
  state:
  data:
