# Your app. Replace it with `--build-context app=FOLDER`, as docker-compose.yml does.
FROM scratch AS app
COPY deploy/app /

FROM python:3.11.14-slim-trixie
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1
# For `latchwork backup` and `restore`.
RUN apt-get update && apt-get install --yes --no-install-recommends postgresql-client-17 \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --create-home latchwork

ARG EXTRAS=azure,bedrock,evals,mcp,oidc,otel,redaction,slack,vertex
WORKDIR /opt/latchwork
COPY pyproject.toml requirements.lock README.md ./
COPY latchwork latchwork
RUN pip install --constraint requirements.lock ".[$EXTRAS]"
COPY deploy/ready.py /opt/ready.py

WORKDIR /app
COPY --from=app --chown=10001 . .
RUN if [ -f requirements.txt ]; then pip install --requirement requirements.txt; fi

USER 10001
EXPOSE 8000
CMD ["latchwork", "serve", "--host", "0.0.0.0"]
