# PyPI's torch brings its own CUDA libraries; the driver comes from the host (docker run --gpus all).
# Several GPUs also need --shm-size=1g, since NCCL passes data through shared memory.
FROM python:3.12-slim-bookworm

# torch.compile needs a C and a C++ compiler. Debian drops old versions, so they cannot be pinned.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/rst
COPY pyproject.toml README.md LICENSE ./
COPY conf conf
COPY rst rst
# For a driver below 580 or a V100: --build-arg TORCH_INDEX=https://download.pytorch.org/whl/cu126
ARG TORCH_INDEX=""
# pyproject.toml holds the versions.
# hadolint ignore=DL3013
RUN if [ -n "$TORCH_INDEX" ]; then pip install --no-cache-dir --index-url "$TORCH_INDEX" torch torchvision; fi \
    && pip install --no-cache-dir ".[autoattack,dashboard,joblib,pretrained]"

# Runs and caches go to /work: mount a folder there to keep them.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    XDG_CACHE_HOME=/work/cache \
    PYTHONUNBUFFERED=1
WORKDIR /work
ENTRYPOINT ["python", "-m"]
CMD ["rst.train", "experiment=quickstart"]
