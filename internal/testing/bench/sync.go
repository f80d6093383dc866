package main

import (
	"errors"
	"os"
	"time"
)

const recordBytes = 500

// syncTime measures the floor under every call's latency: the write to the audit log's journal, and its sync.
func (b *bench) syncTime() (_ time.Duration, err error) {
	file, err := os.CreateTemp(b.dir, "sync")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	record, times := make([]byte, recordBytes), make([]float64, 500)
	for range 2 { // the first pass grows the file, and only the second's times are kept
		for i := range times {
			began := time.Now()
			if _, err := file.WriteAt(record, int64(i*recordBytes)); err != nil {
				return 0, err
			}
			if err := syncData(file); err != nil {
				return 0, err
			}
			times[i] = float64(time.Since(began))
		}
	}
	return time.Duration(median(times)), nil
}
