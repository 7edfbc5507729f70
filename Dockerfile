FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

# The C library and little else: no shell and no package manager.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY LICENSE /
COPY --from=build /src/target/release/ovn-netpol /usr/bin/ovn-netpol
USER 65532:65532
ENTRYPOINT ["/usr/bin/ovn-netpol"]
