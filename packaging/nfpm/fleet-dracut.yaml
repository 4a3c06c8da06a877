description: |
  dracut module that boots a host from its TPM identity
  The module dot1x-macsec: enrolment, 802.1X, MACsec and an NVMe/TCP root. It is
  in no initramfs until it is asked for.
overrides:
  deb:
    depends:
      - fleet-host (= ${VERSION}-1)
      - dracut-core
      - udev
      - dmsetup
      - plymouth
      - plymouth-label
      - fonts-dejavu-core
      - wpasupplicant
      - tpm2-openssl (>= 1.3)
      - libtss2-tcti-device0t64
  rpm:
    depends:
      - fleet-host = ${VERSION}-1
      - dracut
      - systemd-udev
      - device-mapper
      - plymouth
      - plymouth-plugin-script
      - plymouth-plugin-label
      - dejavu-sans-fonts
      - dejavu-sans-mono-fonts
      - wpa_supplicant
      - tpm2-openssl >= 1.3
