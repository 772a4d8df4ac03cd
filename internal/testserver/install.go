package testserver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var errNoInstaller = errors.New("no installer")

// A program is a flavor's server, ready to run on this machine.
type program struct {
	flavor
	path   string
	env    []string // added to the environment
	banner string   // what --version prints
}

// findProgram returns the first of the candidates that is installed or can be.
func findProgram(ctx context.Context, candidates []flavor) (program, error) {
	for _, fl := range candidates {
		prog, err := fl.obtain(ctx)
		if errors.Is(err, errNoInstaller) {
			continue
		}
		if err != nil {
			return program{}, fmt.Errorf("testserver: installing %s: %w", fl.name, err)
		}
		return prog, nil
	}
	fl := candidates[0]
	installer := "micromamba, mamba or conda"
	if fl.conda == "" {
		installer = "Debian's apt-get and dpkg"
	}
	return program{}, fmt.Errorf("testserver: %w for %s: put %s on PATH, or that version of %s itself",
		errNoInstaller, fl.name, installer, fl.program)
}

// obtain prefers the user's own program, if it is the right version.
func (fl flavor) obtain(ctx context.Context) (program, error) {
	if prog, err := fl.inspect(ctx, lookPath(fl.program), nil); err == nil {
		return prog, nil
	}
	dir, err := cached(ctx, fl.name, func(dir string) error { return fl.install(ctx, dir) })
	if err != nil {
		return program{}, err
	}
	return fl.inspectFolder(ctx, dir)
}

func (fl flavor) install(ctx context.Context, dir string) error {
	var err error
	switch conda := lookPath("micromamba", "mamba", "conda"); {
	case fl.conda != "" && conda != "":
		logf("installing %s from conda-forge into %s", fl.name, dir)
		err = run(command(ctx, conda, "create", "--yes", "--quiet", "--prefix", dir,
			"--override-channels", "--channel", "conda-forge", fl.conda))
	case fl.debian != nil && lookPath("apt-get") != "" && lookPath("dpkg") != "":
		logf("unpacking %s from Debian packages into %s", fl.name, dir)
		err = unpackDebian(ctx, dir, fl.debian)
	default:
		return errNoInstaller
	}
	if err == nil {
		// A distribution has one version, which may not be the one asked for.
		_, err = fl.inspectFolder(ctx, dir)
	}
	return err
}

// unpackDebian unpacks the packages, and those of their dependencies that the
// system lacks. It needs no root: apt works in a folder of ours and only downloads.
func unpackDebian(ctx context.Context, dir string, packages []string) error {
	work := filepath.Join(dir, "apt")
	defer os.RemoveAll(work)
	for _, sub := range []string{"lists", "archives"} {
		if err := os.MkdirAll(filepath.Join(work, sub, "partial"), 0o755); err != nil {
			return err
		}
	}
	options := []string{"-o", "Dir::State::Lists=" + filepath.Join(work, "lists"), "-o", "Dir::Cache=" + work,
		"-o", "Debug::NoLocking=true"}
	download := append([]string{"install", "--download-only", "--reinstall", "--no-install-recommends", "--yes"}, packages...)
	for _, args := range [][]string{{"update"}, download} {
		if err := run(command(ctx, "apt-get", slices.Concat(options, args)...)); err != nil {
			return err
		}
	}
	for _, deb := range glob(work, "archives/*.deb") {
		if err := run(command(ctx, "dpkg", "-x", deb, dir)); err != nil {
			return err
		}
	}
	return nil
}

// inspectFolder finds the program in a conda prefix or in unpacked Debian packages.
func (fl flavor) inspectFolder(ctx context.Context, dir string) (program, error) {
	paths := append(glob(dir, "bin/"+fl.program), glob(dir, "usr/*bin/"+fl.program)...)
	if len(paths) == 0 {
		return program{}, fmt.Errorf("no %s in %s; delete that folder to install it again", fl.program, dir)
	}
	var env []string
	if libs := append(glob(dir, "lib/*-linux-*"), glob(dir, "usr/lib/*-linux-*")...); len(libs) > 0 {
		env = []string{"LD_LIBRARY_PATH=" + strings.Join(libs, ":")}
	}
	return fl.inspect(ctx, paths[0], env)
}

// inspect checks that the program at path runs and is this flavor.
func (fl flavor) inspect(ctx context.Context, path string, env []string) (program, error) {
	prog := program{flavor: fl, path: path, env: env}
	out, err := prog.command(ctx, "--version").CombinedOutput()
	prog.banner = strings.TrimSpace(string(out))
	if err != nil {
		return program{}, fmt.Errorf("%s --version: %w: %s", path, err, prog.banner)
	}
	if !regexp.MustCompile("(?m)" + fl.version).MatchString(prog.banner) {
		return program{}, fmt.Errorf("wrong version: %s", prog.banner)
	}
	return prog, nil
}

func (p program) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := command(ctx, p.path, args...)
	cmd.Env = append(os.Environ(), p.env...)
	return cmd
}

// lookPath returns the first of the programs that is on PATH, or "".
func lookPath(names ...string) string {
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	return ""
}
