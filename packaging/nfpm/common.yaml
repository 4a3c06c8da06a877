# mk/release.mk appends one package's file to this, and runs nfpm in a folder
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
contents:
  - src: root/usr
    dst: /usr
    type: tree
scripts:
  postinstall: installed.sh
  preremove: removing.sh
rpm:
  buildhost: localhost
