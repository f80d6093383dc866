package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

// halting times the kill switch, from the command until the server no longer lists the query.
func (b *bench) halting(postgres *testdb.Server) error {
	if !b.only.MatchString("Halting a query") {
		return nil
	}
	maria, err := b.mariaDB()
	if err != nil {
		return err
	}
	fmt.Println("\n| Halting a query | On its own gateway | From another of the fleet |\n|---|---|---|")
	for _, d := range b.databases(postgres, maria) {
		fleet, err := b.startStore()
		if err != nil {
			return err
		}
		var gateways [2]route
		for i := range gateways {
			if gateways[i], err = b.startGateway(d.Server, "32MiB", fleet); err != nil {
				return err
			}
		}
		var times [2][]float64
		for range b.rounds {
			for i, commanded := range gateways {
				took, err := b.haltOnce(d, gateways[0], commanded)
				if err != nil {
					return fmt.Errorf("halting a query on %s: %w", d.Engine, err)
				}
				times[i] = append(times[i], took.Seconds()*1000)
			}
		}
		fmt.Printf("| %s | %.0f ms | %.0f ms |\n", d.Engine, median(times[0]), median(times[1]))
	}
	return nil
}

func (b *bench) haltOnce(d database, serving, commanded route) (time.Duration, error) {
	ended := make(chan error, 1)
	go func() {
		ended <- b.queryOnce(d, serving, fmt.Sprintf("SELECT sum(1) FROM %s a, %[1]s b", d.table), func([]byte) {})
	}()
	await := func(want bool) (err error) {
		for running := !want; err == nil && running != want && (!want || len(ended) == 0); {
			running = false
			err = b.queryOnce(d, direct(d.Server), d.running+" LIKE 'SELECT sum(1)%'", func([]byte) { running = true })
		}
		return err
	}
	send := func(action admin.Action) error {
		_, err := admin.Send(b.ctx, commanded.stateDir, admin.Request{Action: action})
		return err
	}
	if err := await(true); err != nil {
		return 0, err
	}
	began := time.Now()
	if err := send(admin.Halt); err != nil {
		return 0, err
	}
	if err := await(false); err != nil {
		return 0, err
	}
	took := time.Since(began)
	if err := <-ended; err == nil || !strings.Contains(err.Error(), "selectgate: halted:") {
		return 0, errors.Join(errors.New("the query did not end by the halt"), err)
	}
	return took, send(admin.Resume)
}
