# From the repository's root: docker build -f deploy/Dockerfile -t talaria .
# Every extra installs on 3.14. On 3.15, `voice` does not.
ARG PYTHON_VERSION=3.14
FROM python:${PYTHON_VERSION}-slim AS build
# Such as "cluster" or "slack,otel".
ARG EXTRAS=""
WORKDIR /src
COPY pyproject.toml hatch_build.py README.md CHANGELOG.md LICENSE ./
COPY requirements requirements
COPY deploy deploy
COPY docs docs
COPY src src
RUN python -m venv /opt/talaria \
 && /opt/talaria/bin/pip install --no-cache-dir -c requirements/dev.txt ".${EXTRAS:+[$EXTRAS]}"

FROM python:${PYTHON_VERSION}-slim
ARG UID=1000
ARG GID=1000
# More Debian packages for the agent's commands, such as "ffmpeg nodejs".
ARG PACKAGES=""
RUN test "$UID" != 0 \
 && apt-get update \
 && apt-get install -y --no-install-recommends curl git openssh-client procps ripgrep tini $PACKAGES \
 && rm -rf /var/lib/apt/lists/* \
 && groupadd --non-unique --gid "$GID" talaria \
 && useradd --non-unique --no-log-init --create-home --uid "$UID" --gid "$GID" talaria \
 && install -d -m 0700 -o "$UID" -g "$GID" /data \
 && ln -s /opt/talaria/bin/talaria /usr/local/bin/talaria
COPY --from=build /opt/talaria /opt/talaria
# No VOLUME line: with one, a forgotten mount becomes a nameless volume, and the next container starts empty.
ENV TALARIA_HOME=/data TALARIA_NEEDS_VOLUME=1 XDG_CACHE_HOME=/data/cache LANG=C.UTF-8
USER $UID:$GID
WORKDIR /home/talaria
HEALTHCHECK --interval=60s --timeout=20s --start-period=30s CMD ["talaria", "gateway", "status"]
ENTRYPOINT ["tini", "--", "talaria"]
CMD ["gateway", "run"]
