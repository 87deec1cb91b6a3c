# Run `make dist` first: the image is that static binary, its licence notices and two empty folders.
FROM scratch
ARG TARGETARCH
COPY dist/registrar-linux-${TARGETARCH:-amd64} /registrar
COPY dist/NOTICES.txt /NOTICES.txt
COPY --chown=65532:65532 packaging/empty /tmp
COPY --chown=65532:65532 packaging/empty /var/lib/registrar
USER 65532:65532
ENV XDG_CACHE_HOME=/var/lib/registrar
ENTRYPOINT ["/registrar"]
CMD ["run", "--config", "/etc/registrar/registrar.hcl", "--data-dir", "/var/lib/registrar"]
