FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -ldflags "-s -X main.version=$VERSION" -o /out/imago . \
	&& mkdir /out/state

FROM gcr.io/distroless/static-debian12
COPY --from=build /out/imago /usr/bin/imago
COPY --from=build --chown=65532:65532 /out/state /var/lib/imago
COPY conf/packaging/container.yaml /etc/imago/imago.yaml
USER 65532:65532
WORKDIR /var/lib/imago
VOLUME /var/lib/imago
EXPOSE 4272 4273
ENTRYPOINT ["/usr/bin/imago"]
CMD ["serve", "--config", "/etc/imago/imago.yaml"]
