description: |
  inventory, rollouts and web console for a fleet of diskless workstations
  Follows the broker, holds a session with each host's agent, and moves hosts to
  new images in waves.
overrides:
  deb:
    depends: [systemd, polkitd]
  rpm:
    depends: [systemd, polkit]
