# tests/node assembles this image without a container engine, and reads the packages, ENV, USER and
# ENTRYPOINT from this file: keep each of them on one line.
FROM debian:bookworm-slim AS python
ARG PACKAGES="python3 ca-certificates"
RUN apt-get update \
    && apt-get install --yes --no-install-recommends $PACKAGES \
    && rm -rf /var/lib/apt/lists/*

FROM python AS build
RUN apt-get update && apt-get install --yes --no-install-recommends python3-pip
COPY . /src
RUN pip install --no-cache-dir --target /opt/sublet /src

FROM python
COPY --from=build /opt/sublet /opt/sublet
ENV PYTHONPATH=/opt/sublet
ENV PATH=/opt/sublet/bin:/usr/bin:/bin
USER 65532:65532
ENTRYPOINT ["sublet"]
