package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"
)

// soaked keeps the gateway busy with clients that come and go, and reports what is left afterwards.
func (b *bench) soaked(d database, gateway route) (string, error) {
	// This opens the connection for the catalog, which is meant to stay.
	if err := b.queryOnce(d, gateway, "SELECT count(*) FROM "+d.table, func([]byte) {}); err != nil {
		return "", err
	}
	before, err := b.atRest(d, gateway)
	if err != nil {
		return "", err
	}
	var sizes []float64
	for end := time.Now().Add(b.soak); time.Now().Before(end) || len(sizes) < 4; {
		if _, err := d.load(gateway); err != nil {
			return "", err
		}
		size, err := resident(gateway, "VmRSS")
		if err != nil {
			return "", err
		}
		sizes = append(sizes, size/1024)
	}
	after, err := b.atRest(d, gateway)
	left := slices.DeleteFunc(after.connections, func(id string) bool { return slices.Contains(before.connections, id) })
	quarter := len(sizes) / 4
	return fmt.Sprintf("%.0f MB in the second quarter, %.0f MB in the last; %.0f goroutines before and %.0f after; %d links left in the pool",
		median(sizes[quarter:2*quarter]), median(sizes[3*quarter:]), before.goroutines, after.goroutines, len(left)), err
}

// A rest is what a gateway and its database hold with no client connected.
type rest struct {
	goroutines  float64
	connections []string
}

func (b *bench) atRest(d database, gateway route) (r rest, err error) {
	time.Sleep(time.Second) // for the last sessions to close
	answer, err := http.Get(fmt.Sprintf("http://127.0.0.1:%d/metrics", gateway.metrics))
	if err != nil {
		return r, err
	}
	page, err := io.ReadAll(answer.Body)
	if r.goroutines, err = number(`\ngo_goroutines (\d+)`, string(page), errors.Join(err, answer.Body.Close())); err != nil {
		return r, err
	}
	r.connections, err = b.connections(d)
	return r, err
}

func (b *bench) connections(d database) (ids []string, err error) {
	err = b.queryOnce(d, direct(d.Server), d.connections, func(id []byte) { ids = append(ids, string(id)) })
	return ids, err
}
