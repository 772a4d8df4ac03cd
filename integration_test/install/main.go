// Command install checks that the committed module works outside its checkout. It fetches the module
// once from a git URL and once from a module zip, builds a user's program and installs the daemon
// from each, and runs the two together on real servers.
//
// Run it from the repository's root. It builds every dependency afresh, which takes some minutes.
package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/cacheplugin/cacheplugin/internal/testserver"
)

const module = "github.com/cacheplugin/cacheplugin"

//go:embed testdata/main.go
var program []byte

func main() {
	if err := check(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func check(ctx context.Context) error {
	scratch, err := os.MkdirTemp("", "cacheplugin-install")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	proxy, err := exec.Command("go", "env", "GOPROXY").Output()
	if err != nil {
		return err
	}
	// The two sources get different versions, so that they can share a module cache.
	repository, versions := filepath.Join(scratch, "repository"), filepath.Join(scratch, "proxy", module, "@v")
	err = errors.Join(
		run(".", nil, "git", "clone", "--quiet", ".", repository),
		run(repository, nil, "git", "tag", "v0.0.1"),
		os.MkdirAll(versions, 0o700),
		run(repository, nil, "git", "archive", "--prefix="+module+"@v0.0.2/", "-o", versions+"/v0.0.2.zip", "HEAD", ":!bench"),
		run(repository, nil, "cp", "go.mod", versions+"/v0.0.2.mod"),
		os.WriteFile(versions+"/v0.0.2.info", []byte(`{"Version":"v0.0.2"}`), 0o600),
		os.WriteFile(versions+"/list", []byte("v0.0.2\n"), 0o600),
	)
	if err != nil {
		return err
	}
	for version, source := range map[string][]string{
		"v0.0.1": {"GONOPROXY=" + module, "GIT_CONFIG_COUNT=1",
			"GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module, "GIT_ALLOW_PROTOCOL=file"},
		"v0.0.2": {"GOPROXY=file://" + filepath.Join(scratch, "proxy") + "," + strings.TrimSpace(string(proxy))},
	} {
		dir := filepath.Join(scratch, version)
		env := append(source, "GONOSUMDB="+module, "GOFLAGS=-modcacherw", "GOMODCACHE="+filepath.Join(scratch, "modules"), "GOBIN="+dir)
		if err := errors.Join(build(dir, env, version), try(ctx, dir)); err != nil {
			return fmt.Errorf("%s: %w", version, err)
		}
	}
	fmt.Println("the module works from a git URL and from a zip")
	return nil
}

func build(dir string, env []string, version string) error {
	return errors.Join(
		os.Mkdir(dir, 0o700),
		os.WriteFile(filepath.Join(dir, "main.go"), program, 0o600),
		run(dir, env, "go", "mod", "init", "app"),
		run(dir, env, "go", "get", module+"@"+version, "gorm.io/driver/mysql@v1.5.7"),
		run(dir, env, "go", "build", "-mod=mod", "-o", "app"),
		run(dir, env, "go", "install", module+"/cmd/cacheplugind@"+version),
		run(dir, nil, "./cacheplugind", "--version"),
	)
}

func try(ctx context.Context, dir string) error {
	mysql, err := testserver.StartMySQL(ctx, testserver.MySQLOptions{})
	if err != nil {
		return err
	}
	defer mysql.Close()
	redis, err := testserver.StartRedis(ctx, testserver.RedisOptions{})
	if err != nil {
		return err
	}
	defer redis.Close()
	database, err := mysql.NewDatabase(ctx)
	if err != nil {
		return err
	}
	daemon := exec.Command(filepath.Join(dir, "cacheplugind"), "run", "--mysql", mysql.DSN(database), "--redis", redis.URL())
	daemon.Stderr = os.Stderr
	if err := daemon.Start(); err != nil {
		return err
	}
	time.Sleep(2 * time.Second) // its start retires everything, which must not pass for following the binlog
	return errors.Join(run(dir, nil, "./app", mysql.DSN(database), redis.URL()), daemon.Process.Signal(os.Interrupt), daemon.Wait())
}

func run(dir string, env []string, name string, args ...string) error {
	command := exec.Command(name, args...)
	command.Dir, command.Env, command.Stdout, command.Stderr = dir, append(os.Environ(), env...), os.Stdout, os.Stderr
	if err := command.Run(); err != nil {
		return fmt.Errorf("%s %s: %w", name, args[0], err)
	}
	return nil
}
