# One image for every role. From the repository's root: docker build -f deploy/Dockerfile -t cuebook .
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/cuebook && /opt/cuebook/bin/pip install --no-cache-dir '/source[all]'

FROM python:3.11-slim
RUN useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin cuebook
COPY --from=build /opt/cuebook /opt/cuebook
ENV PATH=/opt/cuebook/bin:$PATH CUEBOOK_ENV=production PYTHONUNBUFFERED=1
WORKDIR /app
USER 10001:10001
ENTRYPOINT ["cuebook"]
CMD ["worker"]
