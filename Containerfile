# The server for CPUs, with the media module: podman build -t helmgemm .
FROM debian:12-slim AS build
WORKDIR /source
COPY . .
RUN scripts/package -DHELMGEMM_CUDA=OFF

FROM debian:12-slim
RUN --mount=from=build,source=/source/build-package,target=/packages \
    apt-get update && \
    apt-get install -y --no-install-recommends /packages/helmgemm_*.deb /packages/helmgemm-media_*.deb && \
    rm -rf /var/lib/apt/lists/* && \
    install -d -o 65532 -g 65532 /var/lib/helmgemm
# The ledger and the downloaded models.
ENV XDG_STATE_HOME=/var/lib XDG_CACHE_HOME=/var/lib/helmgemm/cache
VOLUME /var/lib/helmgemm
USER 65532:65532
EXPOSE 8000
ENTRYPOINT ["helmgemm"]
CMD ["--help"]
