// Package contract_test checks that answers are the database's and are fresh.
package contract_test

import (
	"log"
	"os"
	"testing"

	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

func TestMain(m *testing.M) {
	if os.Getenv(doomedWriter) != "" {
		log.Fatalln("the writer outlived its commit:", writeUntilKilled(os.Args[1], os.Args[2]))
	}
	harness.Main(m)
}
