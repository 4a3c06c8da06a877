description: |
  command line for the admins of a fleet's broker
  Also the timers that keep nginx, FreeRADIUS and an NVMe target in step with the
  broker, example configuration for those, and the manual.
overrides:
  deb:
    suggests: [dmsetup, freeradius, nginx]
  rpm:
    suggests: [device-mapper, freeradius, nginx]
