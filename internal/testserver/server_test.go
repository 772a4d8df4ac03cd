package testserver

import (
	"flag"
	"io"
	"testing"
)

var allFlavors = flag.Bool("flavors", false, "install and test every flavor, not only the default")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func closeAfter(t *testing.T, c io.Closer) {
	t.Cleanup(func() { must(t, c.Close()) })
}

func eachFlavor(t *testing.T, f family, test func(t *testing.T, flavor string)) {
	if !*allFlavors {
		test(t, "")
		return
	}
	for _, fl := range f.flavors {
		t.Run(fl.name, func(t *testing.T) { test(t, fl.name) })
	}
}
