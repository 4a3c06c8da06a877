package rig

// Files of a site's manager.
const (
	ManagerDir   = "manager"
	ManagerCreds = "manager-creds"
	ImageMap     = "images.map"
)

// Manager starts a manager for agents at address, with more flags, and waits until
// it listens. The broker must be running.
func (s *Site) Manager(address string, flags ...string) (*Process, error) {
	if _, err := buildManaged(); err != nil {
		return nil, err
	}
	if !s.has(ManagerCreds) {
		s.Env = append(s.Env, "FLEET_MANAGER_DIR="+ManagerDir)
		if _, err := s.Run("fleetctl", "admin", "add", "manager", "--role", "manager", "--server-name", "127.0.0.1", "--out", ManagerCreds); err != nil {
			return nil, err
		}
	}
	return s.startUntil("msg=listening", append([]string{
		"fleet-manager", "serve", "--broker", "https://" + s.Admin, "--creds", ManagerCreds, "--name", "127.0.0.1",
		"--listen", address, "--console-listen", "127.0.0.1:0", "--nginx-map", ImageMap, "--map-reload", "true",
	}, flags...)...)
}
