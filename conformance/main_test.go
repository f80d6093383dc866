package conformance_test

import (
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"runtime"
	"strconv"
	"testing"

	"github.com/go-sql-driver/mysql"

	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

func TestMain(m *testing.M) {
	if path := os.Getenv(childConfig); path != "" {
		if err := serveAsChild(path); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	_ = mysql.SetLogger(log.New(io.Discard, "", 0)) // of every connection that a test cuts; it fails only for nil
	// The default of -parallel would make the engines wait in turn on a machine with few cores.
	_ = flag.Set("test.parallel", strconv.Itoa(max(len(testdb.Engines()), runtime.GOMAXPROCS(0))))
	dbtest.Main(m)
}
