description: |
  enrolment broker for a fleet of diskless workstations
  Queues new hosts for an admin's approval, has their TPM keys signed, and renews
  and revokes their certificates.
depends: [systemd, fleetctl]
