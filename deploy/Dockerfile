# From the root of the checkout:
#   docker build -f deploy/Dockerfile --target cpu  -t dj-assets:cpu .
#   docker build -f deploy/Dockerfile --target cuda -t dj-assets:cuda .
FROM python:3.11-slim-bookworm AS python

FROM python AS source
RUN pip install --no-cache-dir uv && uv venv /opt/venv
ENV VIRTUAL_ENV=/opt/venv UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
ARG EXTRAS=cluster,gcs,s3,html,resiliparse,pdf,docx,images,audio-video,semantic
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY dj_assets dj_assets
COPY dj_resources dj_resources

FROM source AS install-cpu
RUN uv pip install --torch-backend cpu --constraint constraints.txt ".[$EXTRAS]"

FROM source AS install-cuda
ARG CUDA=cu130
RUN uv pip install --torch-backend "$CUDA" --constraint constraints.txt ".[$EXTRAS]"

FROM python AS runtime
RUN useradd --uid 10001 --no-create-home --home-dir /tmp dj
# /tmp is the only place that is written to, so the rest can be mounted read-only.
ENV PATH=/opt/venv/bin:$PATH HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba PYTHONUNBUFFERED=1
WORKDIR /tmp
USER 10001
CMD ["dj-assets", "--help"]

# Torch's wheels bring CUDA's libraries. The driver is the node's, and GKE mounts it here.
FROM runtime AS cuda
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=install-cuda /opt/venv /opt/venv

FROM runtime AS cpu
COPY --from=install-cpu /opt/venv /opt/venv
