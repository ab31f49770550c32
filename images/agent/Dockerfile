# The agent's image, for building with Docker alone. From the root of the checkout:
#
#     docker build --file images/agent/Dockerfile --tag REFERENCE .
#
# It holds what `just image` puts in its image, by running the same script.
ARG RUST=rust:1.95-trixie

FROM ${RUST} AS build
RUN apt-get update && apt-get install -y --no-install-recommends util-linux xfsprogs
WORKDIR /src
COPY . .
RUN RUSTFLAGS="-C target-feature=+crt-static" \
    cargo build --locked --release --package croft-agent --bin croft --no-default-features --target x86_64-unknown-linux-gnu \
    && mkdir /image \
    && images/agent/build / target/x86_64-unknown-linux-gnu/release/croft /image

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/sbin:/usr/bin:/sbin:/bin
ENTRYPOINT ["/usr/bin/croft"]
