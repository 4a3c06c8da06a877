// Package managed tests and measures the manager, the agent and the host API as
// processes, beside the real broker.
package managed
