// Package manual_test keeps the README and docs/ true to the code.
package manual_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

const module = "github.com/cacheplugin/cacheplugin"

// imports are the packages that a snippet may use without importing them.
var imports = []string{
	"context", "database/sql", "errors", "fmt", "log", "log/slog", "net/http", "os", "time",
	"github.com/go-sql-driver/mysql", "github.com/jmoiron/sqlx", "github.com/redis/go-redis/v9",
	"github.com/prometheus/client_golang/prometheus", "gorm.io/gorm", module, module + "/binlog",
}

// surroundings is what a snippet may take for granted. The inner block lets it declare the same names again.
const surroundings = `package snippet

import (
	stdcontext "context"
	thegorm "gorm.io/gorm"
	theredis "github.com/redis/go-redis/v9"
	theplugin "` + module + `"
	%s
)

type Product struct {
	ID           uint
	Name, SKU    string
	Price, Views int
}

type Order struct {
	ID, ProductID uint
	Product       Product
}

func _(ctx stdcontext.Context, db *thegorm.DB, rdb theredis.UniversalClient, cache *theplugin.Cache) error {
	{
%s
	}
	return nil
}
`

func pages(t *testing.T) (root string, texts map[string]string) {
	root, err := filepath.Abs("../..")
	harness.Must(t, err)
	paths, err := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	harness.Must(t, err)
	texts = map[string]string{}
	for _, path := range append(paths, filepath.Join(root, "README.md")) {
		text, err := os.ReadFile(path)
		harness.Must(t, err)
		texts[path] = string(text)
	}
	return root, texts
}

func TestCodeCompiles(t *testing.T) {
	root, texts := pages(t)
	metrics, err := filepath.Glob(filepath.Join(root, "metrics", "*"))
	harness.Must(t, err)
	known := imports
	for _, dir := range metrics {
		known = append(known, module+"/metrics/"+filepath.Base(dir))
	}
	// An overlay puts the snippets in the module without writing to it.
	scratch, overlay, packages := t.TempDir(), map[string]string{}, []string{}
	for path, text := range texts {
		for i, block := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(text, -1) {
			name := fmt.Sprintf("%s-%d", strings.TrimSuffix(filepath.Base(path), ".md"), i+1)
			file := filepath.Join(scratch, name+".go")
			harness.Must(t, os.WriteFile(file, []byte(program(block[1], known)), 0o600))
			overlay[filepath.Join(root, "snippets", name, "snippet.go")] = file
			packages = append(packages, "./snippets/"+name)
		}
	}
	if len(packages) < 2 {
		t.Fatal("the snippets were not found")
	}
	description, err := json.Marshal(map[string]map[string]string{"Replace": overlay})
	harness.Must(t, err)
	harness.Must(t, os.WriteFile(filepath.Join(scratch, "overlay.json"), description, 0o600))
	build := exec.Command("go", append([]string{"build", "-overlay", filepath.Join(scratch, "overlay.json")}, packages...)...)
	build.Dir = root
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

func program(snippet string, known []string) string {
	if strings.HasPrefix(snippet, "package ") {
		return snippet
	}
	code, used := regexp.MustCompile(`"[^"\n]*"|//.*`).ReplaceAllString(snippet, ""), ""
	for _, path := range known {
		name := strings.TrimPrefix(filepath.Base(strings.TrimSuffix(path, "/v9")), "go-")
		if regexp.MustCompile(`(^|[^.\w])` + name + `\.[A-Z]`).MatchString(code) {
			used += fmt.Sprintf("%q\n", path)
		}
	}
	return fmt.Sprintf(surroundings, used, snippet)
}

func TestLinksLeadSomewhere(t *testing.T) {
	_, texts := pages(t)
	for path, text := range texts {
		for _, link := range regexp.MustCompile(`\]\(([^):#\s]+\.\w+|[^):#\s]*/[^):#\s]*)(#[^)]*)?\)`).FindAllStringSubmatch(text, -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(path), link[1])); err != nil {
				t.Errorf("%s: %v", filepath.Base(path), err)
			}
		}
	}
}
