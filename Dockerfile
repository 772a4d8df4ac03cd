FROM golang:1.26 AS build
WORKDIR /src
COPY . .
# go.mod may ask for a later patch release than the image has.
RUN CGO_ENABLED=0 GOTOOLCHAIN=auto go build -o /cacheplugind ./cmd/cacheplugind

# Alpine brings root certificates, and wget for the health check.
FROM alpine:3
COPY --from=build /cacheplugind /usr/local/bin/
USER 65534:65534
# The container's own loopback could not be scraped.
ENV CACHEPLUGIND_LISTEN=:9464
EXPOSE 9464
HEALTHCHECK --interval=5s --start-period=30s CMD ["wget", "-q", "-O", "/dev/null", "http://127.0.0.1:9464/readyz"]
ENTRYPOINT ["cacheplugind"]
CMD ["run"]
