# In a clone: docker build -f deploy/Dockerfile -t strictcall .
FROM vllm/vllm-openai:v0.32.0

COPY pyproject.toml README.md LICENSE /src/
COPY engine /src/engine
COPY grammars /src/grammars
COPY benchmarks /src/benchmarks
RUN python3 -m pip install --no-cache-dir '/src[vllm,mcp]' \
    && useradd --uid 10001 --home-dir /data --create-home strictcall

# Models, compile caches and the audit log all go under /data.
USER 10001
ENV HOME=/data HF_HOME=/data/huggingface
WORKDIR /data
EXPOSE 8000
# It refuses to start without a key, such as STRICTCALL_API_KEY.
ENTRYPOINT ["strictcall", "serve", "--host", "0.0.0.0"]
