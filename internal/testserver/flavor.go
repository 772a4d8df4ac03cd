package testserver

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
)

// A flavor is one server product at one version, and where to get it.
type flavor struct {
	name    string
	program string
	version string   // a regular expression that "program --version" must match
	image   string   // the container image
	conda   string   // the conda-forge package, if any
	debian  []string // the Debian packages, if any
}

// A family is the flavors that speak one protocol, the default first.
type family struct {
	env     string // holds an address; with _FLAVOR and _IMAGE appended, those overrides
	flavors []flavor
}

var mysqlFamily = family{env: "CACHEPLUGIN_TEST_MYSQL", flavors: []flavor{
	{name: "mysql-8.4", program: "mysqld", version: `Ver 8\.4\.`, image: "mysql:8.4", conda: "mysql-server=8.4"},
	{name: "mysql-8.0", program: "mysqld", version: `Ver 8\.0\.`, image: "mysql:8.0", conda: "mysql-server=8.0"},
	{name: "mysql-9.6", program: "mysqld", version: `Ver 9\.6\.`, image: "mysql:9.6", conda: "mysql-server=9.6"},
	{name: "mariadb-10.11", program: "mariadbd", version: `Ver 10\.11\.`, image: "mariadb:10.11",
		debian: []string{"mariadb-server-core", "mariadb-client-core"}},
}}

var redisFamily = family{env: "CACHEPLUGIN_TEST_REDIS", flavors: []flavor{
	{name: "redis-8", program: "redis-server", version: `^Redis.* v=8\.`, image: "redis:8", conda: "redis-server=8"},
	{name: "redis-7", program: "redis-server", version: `^Redis.* v=7\.`, image: "redis:7", conda: "redis-server=7",
		debian: []string{"redis-server", "redis-tools"}},
	{name: "redis-6.2", program: "redis-server", version: `^Redis.* v=6\.2\.`, image: "redis:6.2", conda: "redis-server=6.2"},
	{name: "valkey", program: "valkey-server", version: ` v=\d`, image: "valkey/valkey:9", conda: "valkey-server=9"},
}}

// address returns the server that the environment names, if it will do.
// Nothing says which flavor it is, so it cannot stand in for a named one.
func (f family) address(flavorName string, private bool) string {
	if private || flavorName != "" {
		return ""
	}
	return os.Getenv(f.env)
}

// candidates returns the flavors that will do, best first: the one named by
// the caller or the environment, or else all of them.
func (f family) candidates(name string) ([]flavor, error) {
	name = cmp.Or(name, os.Getenv(f.env+"_FLAVOR"))
	if name == "" {
		return f.flavors, nil
	}
	var names []string
	for _, fl := range f.flavors {
		if fl.name == name {
			return []flavor{fl}, nil
		}
		names = append(names, fl.name)
	}
	slices.Sort(names)
	return nil, fmt.Errorf("testserver: unknown flavor %q; choose from %s", name, strings.Join(names, ", "))
}

func (f family) image(fl flavor) string {
	return cmp.Or(os.Getenv(f.env+"_IMAGE"), fl.image)
}

func (fl flavor) isMariaDB() bool { return fl.program == "mariadbd" }
