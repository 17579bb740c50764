# In a clone: docker build -f deploy/Dockerfile -t strictcall .
FROM vllm/vllm-openai:v0.32.0

COPY pyproject.toml README.md LICENSE /src/
COPY engine /src/engine
COPY grammars /src/grammars
COPY benchmarks /src/benchmarks
# The image has a newer NCCL than torch asks for. An override keeps it, and only uv has those.
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
RUN uv pip freeze --system | grep '^nvidia-nccl' > /src/nccl.txt \
    && UV_OVERRIDE="/src/nccl.txt${UV_OVERRIDE:+ $UV_OVERRIDE}" \
        uv pip install --system --no-cache '/src[vllm,mcp,pdf]' \
    && useradd --uid 10001 --home-dir /data --create-home strictcall

# Models, compile caches and the audit log all go under /data.
USER 10001
ENV HOME=/data HF_HOME=/data/huggingface
WORKDIR /data
EXPOSE 8000
# It refuses to start without a key, such as STRICTCALL_API_KEY.
ENTRYPOINT ["strictcall", "serve", "--host", "0.0.0.0"]
