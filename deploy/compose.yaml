# A source and a replica, on a private network: REFMAP_TOKEN=... docker compose --file deploy/compose.yaml up
x-refmap: &refmap
  image: refmap
  environment:
    REFMAP_TOKEN: ${REFMAP_TOKEN:?choose a token for the clients}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 30s

services:
  source:
    <<: *refmap
    build: { context: .., dockerfile: deploy/Dockerfile }
    command: serve /project/pipeline.toml --listen 0.0.0.0:8815 --http 0.0.0.0:8816 --insecure
    volumes: ["source:/var/lib/refmap", "../examples/orders:/project:ro"]

  replica:
    <<: *refmap
    pull_policy: never
    depends_on: [source]
    command: serve /project/pipeline.toml --follow grpc://source:8815 --listen 0.0.0.0:8815 --http 0.0.0.0:8816 --insecure
    volumes: ["replica:/var/lib/refmap", "../examples/orders:/project:ro"]
    ports: ["127.0.0.1:8815:8815", "127.0.0.1:8816:8816"]

volumes:
  source:
  replica:
