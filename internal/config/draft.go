package config

import (
	"fmt"
	"maps"
	"slices"

	"github.com/selectgate/selectgate/internal/config/dsn"
)

// The keys that say where things are and who may log in. A draft's are never read, so it can name no
// server, file or command, and needs none of its secrets.
var (
	deploymentKeys = []string{"state_dir", "listen", "tls", "audit", "fleet", "databases", "issuers"}
	credentialKeys = []string{"password", "password_hash"}
)

// LoadDraft returns the agents as another file would have them. See ParseDraft.
func (c *Config) LoadDraft(path string) (map[string]*Agent, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, fmt.Errorf("reading the draft: %w", err)
	}
	return c.ParseDraft(data, path)
}

// ParseDraft takes only policy from a draft. One with the key databases is a whole configuration. Any
// other is a fragment, which replaces the agents and the sections that it has and leaves the rest of c.
func (c *Config) ParseDraft(data []byte, path string) (map[string]*Agent, error) {
	r := &reader{path: path, databases: maps.Clone(c.Databases)}
	root := r.document(data)
	if len(r.entries(root)) == 0 {
		r.failf(root, "the draft is empty; give a configuration, or the output of `selectgate policy learn`")
	}
	if err := r.err(); err != nil {
		return nil, err
	}
	if databases := root.child("databases"); databases.kind != absent {
		for _, n := range r.entries(databases) {
			if _, known := r.databases[n.key]; !known {
				r.databases[n.key] = dsn.Target{}
			}
		}
	} else {
		present, err := c.document(r)
		if err != nil {
			return nil, err
		}
		root = present.under(root).under(node{children: []node{present.child("agents").under(root.child("agents"))}})
	}
	root = root.without(deploymentKeys)
	agents := root.child("agents").children
	for i, agent := range agents {
		agents[i] = agent.without(credentialKeys)
	}
	draft := r.config(root)
	for _, agent := range draft.Agents {
		agent.splitByDatabase()
	}
	return draft.Agents, r.err()
}

// Written returns an agent's keys as the file has them, as JSON, with no variable filled in and no password.
func (c *Config) Written(agent string) (map[string]any, error) {
	r := &reader{path: c.Path}
	root, err := c.document(r)
	if err != nil {
		return nil, err
	}
	keys, ok := r.variables.asWritten(root.child("agents", agent).without(credentialKeys)).(object)
	if !ok {
		return nil, fmt.Errorf("%s no longer has the agent %q", c.Path, agent)
	}
	return keys, nil
}

// document reads the configuration's file again.
func (c *Config) document(r *reader) (node, error) {
	data, err := readFile(c.Path)
	if err != nil {
		return node{}, fmt.Errorf("reading the configuration: %w", err)
	}
	root := r.document(data)
	return root, r.err()
}

// under returns a mapping with the keys of both, and top's values where both have one.
func (n node) under(top node) node {
	switch {
	case top.kind == scalar || top.kind == list: // which its reader will find fault with
		return top
	case n.kind == absent && top.kind != absent:
		return top
	}
	n.children = slices.DeleteFunc(slices.Clone(n.children), func(child node) bool { return top.child(child.key).kind != absent })
	n.children = append(n.children, top.children...)
	return n
}

func (n node) without(keys []string) node {
	n.children = slices.DeleteFunc(slices.Clone(n.children), func(child node) bool { return child.kind == absent || slices.Contains(keys, child.key) })
	return n
}
