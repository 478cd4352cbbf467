# One image for the scheduler, the workers and the driver. From the repository's root:
#
#   docker build -f jobs/Dockerfile -t hnn-dist .
#   docker build -f jobs/Dockerfile -t hnn-dist --build-arg 'EXTRAS=[s3]' .     (no GPUs)
#
# CUDA comes as wheels, so the image needs only the host's driver.
FROM python:3.12-slim

# Triton compiles a small launcher in C on first use.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*

ARG EXTRAS=[cuda,s3]
COPY pyproject.toml setup.cfg README.md /src/
COPY hnn_dist /src/hnn_dist
RUN pip install --no-cache-dir "/src${EXTRAS}" && rm -rf /src

RUN useradd --create-home --uid 1000 hnn
USER 1000
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
CMD ["hnn-dist", "--help"]
