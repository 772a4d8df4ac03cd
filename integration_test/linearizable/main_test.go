// Package linearizable_test checks with Porcupine that separate processes, with the local tier on, read
// and write each group of rows as one atomic object, through GORM and database/sql. Meanwhile their
// links are slowed, frozen and cut, their writes are cancelled, and they are paused and killed.
//
// Each test is a series of scenes, and each scene has fresh rows. That keeps the histories short, and
// leaves only a few writes of unknown outcome in any of them. Each test gets two verdicts: one on its
// lookups of single rows, and one that includes its lookups of several.
//
// For a longer run: go test ./integration_test/linearizable -v -rounds 10
package linearizable_test

import (
	"flag"
	"testing"

	"github.com/cacheplugin/cacheplugin/integration_test/faults/remote"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

var rounds = flag.Int("rounds", 1, "how many times each test goes through its scenes")

func TestMain(m *testing.M) {
	remote.Serve()
	harness.Main(m)
}
