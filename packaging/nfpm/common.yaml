# mk/release.mk puts one package's file before this, and runs nfpm in a folder
# that holds root/ and the scripts. No package owns a file in /etc or /var, so
# neither removal nor purge can delete a key, a journal or a setting.
name: ${PACKAGE}
arch: ${GOARCH}
version: ${VERSION}
version_schema: none
release: "1"
section: admin
priority: optional
maintainer: ${MAINTAINER}
scripts:
  postinstall: installed.sh
  preremove: removing.sh
  postremove: removed.sh
rpm:
  buildhost: localhost
# Not type: tree, which would own shared folders; rpm refuses a package whose mode
# for one differs from the distribution's. mk/release.mk appends our own folders.
contents:
  - src: root/usr/
    dst: /usr
