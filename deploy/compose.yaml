# STRICTCALL_API_KEY=... docker compose -f deploy/compose.yaml up
services:
  strictcall:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: ["${MODEL:-Qwen/Qwen3-4B-Instruct-2507}"]
    environment:
      STRICTCALL_API_KEY: ${STRICTCALL_API_KEY:?Set STRICTCALL_API_KEY}
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["data:/data"]
    shm_size: 8gb
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
      start_period: 30m
    init: true
    restart: unless-stopped
    stop_grace_period: 90s
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

volumes:
  data:
