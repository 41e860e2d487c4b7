# docker build -t s2s .
# docker build -t s2s:cuda --build-arg DEVICE=cuda .
# Add --build-arg EXTRAS=ray for a node of a Ray cluster. See docs/deployment.md.
ARG DEVICE=cpu

FROM python:3.11-slim-bookworm AS cpu

# CUDA's libraries come as wheels, and the driver from the host. Triton compiles its launchers at run time.
FROM cpu AS cuda
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM cpu AS install
ARG DEVICE
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/s2s/bin:$PATH
WORKDIR /src
COPY requirements.lock .
# Torch is most of the image, so it has a layer that outlasts changes to the source. PyPI's is the CUDA build.
RUN python -m venv /opt/s2s \
    && if [ "$DEVICE" = cuda ]; then pip install --constraint requirements.lock torch; \
    else pip install --constraint requirements.lock --no-deps --index-url https://download.pytorch.org/whl/cpu torch; fi
COPY . .
ARG EXTRAS=
RUN [ "$DEVICE" = cpu ] || EXTRAS="cuda${EXTRAS:+,$EXTRAS}"; \
    pip install --constraint requirements.lock ".${EXTRAS:+[$EXTRAS]}"

FROM ${DEVICE}
RUN useradd --uid 10001 --create-home s2s && install -d -o s2s -g s2s /models
COPY --from=install /opt/s2s /opt/s2s
ENV PATH=/opt/s2s/bin:$PATH HF_HOME=/models TRITON_CACHE_DIR=/models/triton
USER 10001
WORKDIR /home/s2s
VOLUME /models
EXPOSE 8765
# The port opens once the models are warm, and the first start also downloads them.
HEALTHCHECK --start-period=15m CMD ["python", "-c", "import socket; socket.create_connection(('127.0.0.1', 8765), 5)"]
ENTRYPOINT ["s2s", "--set", "server.host=0.0.0.0"]
CMD ["serve"]
