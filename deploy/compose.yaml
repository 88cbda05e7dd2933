# A name server and a broker for clients on this machine: docker compose -f deploy/compose.yaml up --wait
name: ogive

services:
  ogive:
    image: ogive
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      # The host that clients are told to dial. For clients in other containers of this file, it is "ogive".
      OGIVE_ADVERTISE: ${OGIVE_ADVERTISE:-127.0.0.1}
    # Routes name the broker's own port, so each port must be published under its own number.
    ports:
      - 127.0.0.1:9876:9876 # The name server
      - 127.0.0.1:10909:10909 # The broker's VIP port
      - 127.0.0.1:10911:10911 # The broker
      - 127.0.0.1:8081:8081 # gRPC
      - 127.0.0.1:5557:5557 # Probes and metrics
    volumes:
      - data:/data
    # The image has no HTTP client to ask /ready with.
    healthcheck:
      test: [CMD, /ogive, doctor]
      interval: 10s
      start_period: 10m
    # A stop waits up to 40 s for clients that are slow to read their answers.
    stop_grace_period: 60s
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  data:
