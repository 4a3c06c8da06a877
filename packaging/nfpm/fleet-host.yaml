description: |
  TPM identity for a diskless workstation
  Enrols the host, renews its certificate, keeps its 802.1X and MACsec link, and
  reports to the fleet's manager.
overrides:
  deb:
    depends: [systemd, tpm-udev, polkitd, libnss-systemd]
  rpm:
    depends: [systemd, tpm2-tss, polkit]
