# Your app. Replace it with `--build-context app=FOLDER`, as docker-compose.yml does.
FROM scratch AS app
COPY deploy/app /

FROM python:3.11.14-slim-trixie AS base

# Not every builder reads the app's .dockerignore, so its secrets are removed here. This is a stage
# of its own, since a file that is deleted later stays in the layer that added it.
FROM base AS app-without-secrets
COPY --from=app . /app
RUN find /app \( -name '.*' -o -name '*.env' -o -name __pycache__ \) -prune -exec rm -rf {} +

FROM base
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1
# For `latchwork backup` and `restore`.
RUN apt-get update && apt-get install --yes --no-install-recommends postgresql-client-17 \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --create-home latchwork && install --directory --owner latchwork /app

ARG EXTRAS=azure,bedrock,evals,mcp,oidc,otel,redaction,slack,vertex
WORKDIR /opt/latchwork
COPY pyproject.toml requirements.lock README.md ./
COPY latchwork latchwork
RUN pip install --constraint requirements.lock ".[$EXTRAS]"
COPY --chmod=644 deploy/ready.py /opt/ready.py

WORKDIR /app
COPY --from=app-without-secrets --chown=10001 /app .
# pip only warns if it replaces a package with a version that Latchwork cannot use.
RUN if [ -f requirements.txt ]; then pip install --requirement requirements.txt && pip check; fi

USER 10001
EXPOSE 8000
CMD ["latchwork", "serve", "--host", "0.0.0.0"]
