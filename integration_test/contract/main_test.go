// Package contract_test checks that answers are the database's and are fresh.
package contract_test

import (
	"testing"

	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
