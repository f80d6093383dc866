# scripts/dist runs nfpm on this, from the root of the repository, with the variables set.
name: selectgate
version: ${VERSION}
arch: ${ARCH}
section: database
maintainer: ${MAINTAINER}
license: Apache-2.0
description: |-
  read-only SQL gateway for PostgreSQL and MySQL
  Agents connect with their usual drivers. Only reads reach the database,
  within limits, and each is on record before it runs.
umask: 0o022
depends:
  - libc6 (>= ${GLIBC})
  - adduser
recommends:
  - ca-certificates
suggests:
  - postgresql | mariadb-server
scripts:
  postinstall: deploy/debian/postinst
  preremove: deploy/debian/prerm
  postremove: deploy/debian/postrm
contents:
  - {src: "${STAGE}/selectgate", dst: /usr/bin/selectgate, expand: true}
  - {src: deploy/selectgate.service, dst: /lib/systemd/system/selectgate.service}
  - {src: deploy/selectgate.example.yaml, dst: /etc/selectgate/selectgate.example.yaml, type: config}
  - {src: "${STAGE}/completions/selectgate.bash", dst: /usr/share/bash-completion/completions/selectgate, expand: true}
  - {src: "${STAGE}/completions/selectgate.zsh", dst: /usr/share/zsh/vendor-completions/_selectgate, expand: true}
  - {src: "${STAGE}/completions/selectgate.fish", dst: /usr/share/fish/vendor_completions.d/selectgate.fish, expand: true}
  - {src: "${STAGE}/docs", dst: /usr/share/doc/selectgate, type: tree, expand: true}
  - {src: "${STAGE}/THIRD-PARTY-LICENSES", dst: /usr/share/doc/selectgate/THIRD-PARTY-LICENSES, expand: true}
  - {src: deploy/alerts.yml, dst: /usr/share/selectgate/alerts.yml}
  - {src: LICENSE, dst: /usr/share/doc/selectgate/copyright}
