package main

import (
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/dsn"
)

func setupCommands() []*cobra.Command {
	return []*cobra.Command{serveCommand(), demoCommand(), initCommand(), checkCommand(), versionCommand()}
}

// An upstreamSource holds the flags that describe a gateway by one DSN.
type upstreamSource struct {
	cmd                    *cobra.Command
	text, variable, listen string
}

func upstreamFlags(cmd *cobra.Command) *upstreamSource {
	u := &upstreamSource{cmd: cmd}
	cmd.Flags().StringVar(&u.text, "upstream", "", "the database's `DSN`")
	cmd.Flags().StringVar(&u.variable, "upstream-env", "", "read that DSN from the environment variable `NAME`, where other users cannot see it")
	cmd.Flags().StringVar(&u.listen, "listen", "", "`HOST:PORT` for agents (default "+
		config.DefaultAddress(classify.Postgres)+", for MySQL "+config.DefaultAddress(classify.MySQL)+")")
	return u
}

// given is true also for an empty flag, so that --upstream "$UNSET" is an error.
func (u *upstreamSource) given() bool {
	return u.cmd.Flags().Changed("upstream") || u.cmd.Flags().Changed("upstream-env")
}

func (u *upstreamSource) target() (dsn.Target, error) {
	text := u.text + os.Getenv(u.variable)
	switch {
	case u.text != "" && u.variable != "":
		return dsn.Target{}, usagef("give only one of --upstream and --upstream-env")
	case text == "" && u.variable != "":
		// The name is not repeated, in case the shell has put the DSN in its place.
		return dsn.Target{}, usagef("the variable that --upstream-env names is not set; give its name without a $")
	case text == "":
		return dsn.Target{}, usagef("name the database, as in --upstream postgres://user:password@host/database")
	case u.listen != "" && !config.ValidAddress(u.listen):
		return dsn.Target{}, usagef("--listen %q is not host:port; write for example 127.0.0.1:6543", u.listen)
	}
	target, err := dsn.Parse(text)
	if err == nil {
		_, err = target.TLSConfig()
	}
	if err != nil {
		return dsn.Target{}, usagef("upstream: %w", err)
	}
	return target, nil
}

// dialectNamed reads a --dialect flag. An empty one gives an empty dialect.
func dialectNamed(name string) (classify.Dialect, error) {
	switch strings.ToLower(name) {
	case "":
		return "", nil
	case "postgres", "postgresql":
		return classify.Postgres, nil
	case "mysql", "mariadb":
		return classify.MySQL, nil
	default:
		return "", usagef("--dialect is postgres or mysql, not %q", name)
	}
}

// unusedConfigFlag lets a wrapper script pass --config to every command, also one that reads no file.
func unusedConfigFlag(cmd *cobra.Command) {
	cmd.Flags().String("config", "", "not used: this command reads no `FILE`")
}
