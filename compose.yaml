# Slidemeter beside NVIDIA's Triton. docs/triton.md says what it needs.
services:
  slidemeter:
    build: .
    command: >
      serve --data /data --listen 0.0.0.0:50051 --triton triton:8001
      --tls-cert /run/secrets/cert --tls-key /run/secrets/key
    ports:
      - "${SLIDEMETER_HOST:-127.0.0.1}:50051:50051"
    networks: [outside, inference]
    ipc: service:triton
    volumes:
      - data:/data
    secrets: [cert, key]
    stop_grace_period: 70s
    restart: unless-stopped

  triton:
    image: nvcr.io/nvidia/tritonserver:26.09-py3
    command: >
      tritonserver --model-repository=/models --allow-client-shm=true
      --allow-http=false --allow-metrics=false
      --model-config-name=${SLIDEMETER_PRECISION:-tf32}
    environment:
      ORT_DISABLE_TELEMETRY: "1"
    networks: [inference]
    ipc: shareable
    shm_size: 1gb
    volumes:
      - ./model_repository:/models:ro
      - engines:/var/tmp
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }
    restart: unless-stopped

networks:
  outside:
  inference:
    internal: true

volumes:
  data:
  engines:

secrets:
  cert:
    file: tls/server.pem
  key:
    file: tls/server.key
