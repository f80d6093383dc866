package main

import "github.com/spf13/cobra"

func deployCommands() []*cobra.Command { return nil }
