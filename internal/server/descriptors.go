package server

import (
	"fmt"
	"syscall"

	"github.com/selectgate/selectgate/internal/config"
)

// A descriptorPlan shares out the process's file descriptors, so that clients cannot take those that a
// halt needs: for the control socket, the state files, the audit log and cancel requests.
type descriptorPlan struct {
	limit int
	// clients and monitors bound the connections to the database ports, and to listen.metrics.
	clients, monitors int
}

const (
	ownDescriptors = 40
	// descriptorsPerDatabase covers its catalog, a check of its health and a cancel request.
	descriptorsPerDatabase = 4
	// descriptorsPerClient are its socket and its link.
	descriptorsPerClient = 2
)

func planDescriptors(cfg *config.Config) (descriptorPlan, error) {
	var limit syscall.Rlimit // which Go has raised as far as it may
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return descriptorPlan{}, fmt.Errorf("reading the limit on open files: %w", err)
	}
	plan := descriptorPlan{limit: int(min(limit.Cur, 1<<30))}
	spare := plan.limit - ownDescriptors - descriptorsPerDatabase*len(cfg.Databases)
	if cfg.Listen.Metrics != "" {
		plan.monitors = min(max(spare/8, 2), maxMonitorConnections)
	}
	perClient := descriptorsPerClient
	if cfg.Listen.HTTP != "" {
		perClient += 2 // both ends of a tool call's own connection
	}
	if plan.clients = (spare - plan.monitors) / perClient; plan.clients < 1 {
		return plan, fmt.Errorf("the limit of %d open files leaves none for clients; raise it with ulimit -n or LimitNOFILE", plan.limit)
	}
	return plan, nil
}

// warnings says if the agents' limits promise more connections than there is room for.
func (p descriptorPlan) warnings(cfg *config.Config) []string {
	var promised int64
	for _, agent := range cfg.Agents {
		promised += agent.Limits.MaxConnections
	}
	if promised <= int64(p.clients) {
		return nil
	}
	return []string{fmt.Sprintf("the limit of %d open files leaves room for %d clients, and the agents' max_connections add up to %d; "+
		"raise it with ulimit -n or LimitNOFILE", p.limit, p.clients, promised)}
}
