# From the top of the repository: docker build -f deploy/Dockerfile -t ogive .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cp "$(deploy/build)" /ogive && mkdir /data

# deploy/check reads this stage, and expects one value in each instruction.
FROM scratch
COPY --from=build /ogive /ogive
COPY --from=build --chown=65532:65532 /data /data
USER 65532:65532
VOLUME /data

ENV OGIVE_DATA=/data
ENV OGIVE_KV_FILE=/data/namesrv/kvConfig.json
# A published port does not lead to the container's loopback.
ENV OGIVE_BIND_ADDRESS=0.0.0.0
ENV OGIVE_METRICS=0.0.0.0:5557

# The name server, the broker's VIP, main and replication ports, gRPC, and the metrics.
EXPOSE 9876 10909 10911 10912 8081 5557
ENTRYPOINT ["/ogive"]
CMD ["serve"]
