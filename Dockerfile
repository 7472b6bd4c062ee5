FROM python:3.11.15-slim-trixie AS base

FROM base AS build
# Further requirements for a project's tools, separated by spaces.
ARG PACKAGES=""
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
RUN python -m venv /opt/hardwon \
    && /opt/hardwon/bin/pip install --no-cache-dir --constraint constraints.txt . $PACKAGES
# A running container downloads nothing, so the embedding model is part of the image.
ENV HARDWON_CACHE=/opt/hardwon/cache
RUN /opt/hardwon/bin/python -c \
    "from pathlib import Path; from hardwon.stack.local import LocalStack; LocalStack(Path()).install_embedding_model()" \
    && chmod -R a+rX /opt/hardwon/cache

FROM base
# A new volume takes the owner of the folder that it is mounted on, so the user can write to the journal.
RUN groupadd --gid 10001 hardwon \
    && useradd --uid 10001 --gid 10001 --create-home hardwon \
    && install --directory --owner 10001 --group 10001 --mode 700 /var/lib/hardwon
COPY --from=build /opt/hardwon /opt/hardwon
ENV PATH=/opt/hardwon/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    HARDWON_CACHE=/opt/hardwon/cache \
    HARDWON_HOME=/var/lib/hardwon \
    HARDWON_LOCAL_STACK=false
WORKDIR /project
USER 10001:10001
ENTRYPOINT ["hardwon"]
CMD ["worker"]
