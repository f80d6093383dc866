package server

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/selectgate/selectgate/internal/config"
)

// drainTime is how long running calls may go on once Run has been told to stop.
const drainTime = 10 * time.Second

// Run makes the process a gateway until ctx ends, and reloads it at SIGHUP. It calls started once it serves.
func Run(ctx context.Context, cfg *config.Config, options Options, started func(*Server) error) error {
	// Caught before the start, since by default SIGHUP ends a process, and so does a closed pipe on its output.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	signal.Ignore(syscall.SIGPIPE)

	// Under load one thread is nearly always waiting for the log's sync, and Go is slow to lend its place to another.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 1)
	}

	s, err := Start(ctx, cfg, options)
	if err != nil {
		return err
	}
	if err := started(s); err != nil {
		return errors.Join(err, s.Close())
	}
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-hangups:
			_ = s.Reload("SIGHUP") // It logs its own failure, and the gateway goes on as it was.
		}
	}
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTime)
	defer cancel()
	return s.Shutdown(drain)
}

// NewLog returns the operational log. It is sampled, so that a flood of bad connections cannot fill a disk
// through it. The audit log is separate, and never is.
func NewLog(w io.Writer, asJSON bool) *zap.Logger {
	format := zap.NewProductionEncoderConfig()
	format.TimeKey, format.EncodeTime, format.EncodeDuration = "time", zapcore.RFC3339TimeEncoder, zapcore.StringDurationEncoder
	encoder := zapcore.NewConsoleEncoder(format)
	if asJSON {
		encoder = zapcore.NewJSONEncoder(format)
	}
	core := zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(w)), zap.InfoLevel)
	return zap.New(zapcore.NewSamplerWithOptions(core, time.Second, 20, 100))
}
