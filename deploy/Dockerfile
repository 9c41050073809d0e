# From the repository's root: docker build --file deploy/Dockerfile --tag refmap .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path server/cli --root /installed && strip /installed/bin/refmap && mkdir -m 700 /store

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /installed/bin/refmap /usr/local/bin/refmap
COPY --from=build --chown=65532:65532 /store /var/lib/refmap
USER 65532:65532
ENV REFMAP_STORE=/var/lib/refmap
VOLUME /var/lib/refmap
EXPOSE 8815 8816
ENTRYPOINT ["refmap"]
CMD ["--help"]
