description: |
  TPM identity for a diskless workstation
  Enrols the host, renews its certificate, keeps its 802.1X and MACsec link, and
  reports to the fleet's manager.
# Only the agent's reboots need polkit, and a machine that builds images has no agent.
overrides:
  deb:
    depends: [systemd, tpm-udev]
    recommends: [polkitd]
  rpm:
    depends: [systemd, tpm2-tss]
    recommends: [polkit]
