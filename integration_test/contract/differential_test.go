package contract_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"reflect"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/go-sql-driver/mysql"
	"github.com/google/go-cmp/cmp"
	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of TestDifferential")
	seedCount = flag.Uint64("seeds", 1, "how many seeds TestDifferential runs in each configuration")
	stepCount = flag.Int("steps", 100, "how many writes a program of TestDifferential has")
)

func zone(name string) *time.Location {
	location, err := time.LoadLocation(name)
	if err != nil {
		panic(err)
	}
	return location
}

var chatham = zone("Pacific/Chatham")

var configurations = []struct {
	name string
	harness.Setup
}{
	{"default", harness.Setup{}},
	{"interpolated", harness.Setup{
		Cache: cacheplugin.Config{DisableLocal: true, DeleteDelay: -1},
		DSN:   func(c *mysql.Config) { c.InterpolateParams, c.Loc = true, chatham },
	}},
	{"prepared", harness.Setup{
		Cache: cacheplugin.Config{DeleteDelay: -1},
		GORM:  gorm.Config{PrepareStmt: true, SkipDefaultTransaction: true},
		DSN:   func(c *mysql.Config) { c.Loc = chatham },
	}},
	{"found rows", harness.Setup{
		Cache: cacheplugin.Config{DisableLocal: true, DeleteDelay: -1},
		GORM:  gorm.Config{SkipDefaultTransaction: true, TranslateError: true, QueryFields: true},
		DSN: func(c *mysql.Config) {
			c.ClientFoundRows, c.Params = true, map[string]string{"auto_increment_increment": "2"}
		},
	}},
}

// TestDifferential runs random programs on two instances. Each write is compared with the same write
// on a twin database without the cache, and each read with the same read without the cache.
func TestDifferential(t *testing.T) {
	t.Parallel()
	for stream, configuration := range configurations {
		for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
			t.Run(fmt.Sprintf("%s/seed %d", configuration.name, seed), func(t *testing.T) {
				t.Parallel()
				newProgram(t, configuration.Setup).run(rand.New(rand.NewPCG(seed, uint64(stream))))
			})
		}
	}
}

type program struct {
	t           *testing.T
	instances   [2]*harness.Instance
	plain, twin *gorm.DB
	// databases matches the names of both, which appear in errors.
	databases *regexp.Regexp
	step      atomic.Int64
	lastWrite string
}

func newProgram(t *testing.T, setup harness.Setup) *program {
	env, twin := harness.New(t), harness.New(t)
	createShop(env)
	createShop(twin)
	p := &program{t: t, databases: regexp.MustCompile(env.Database + "|" + twin.Database)}
	setup.GORM.NowFunc = func() time.Time { return time.Unix(1_700_000_000+p.step.Load(), 123_456_000) }
	setup.Cache.Defaults.AbsentTTL = time.Minute // so that a missed insert is not hidden by an expiry
	p.instances = [2]*harness.Instance{env.Instance(setup), env.Instance(setup)}
	p.plain, p.twin = env.Open(setup), twin.Open(setup)
	return p
}

func (p *program) run(random *rand.Rand) {
	instance := func() *harness.Instance { return p.instances[random.IntN(2)] }
	for range *stepCount {
		p.step.Add(1)
		// Every row and absence is cached before each write, so any that it misses shows at once.
		for _, sweep := range sweeps {
			p.read(instance(), sweep, 0)
		}
		for range 4 {
			p.read(instance(), reads[random.IntN(len(reads))], random.Uint64())
		}
		way, seed := ways[random.IntN(len(ways))], random.Uint64()
		got, want := &dice{Rand: rand.New(rand.NewPCG(seed, 0))}, &dice{Rand: rand.New(rand.NewPCG(seed, 0))}
		way.do(instance().DB, got)
		way.do(p.twin, want)
		p.lastWrite = fmt.Sprint(way.name, got.names)
		p.compare("the write", got, want)
		// After the move of a key has been undone, InnoDB skips a generated key whenever it opens the table
		// once more, as it does for any concurrent reader. This has that happen on both sides.
		if slices.Contains(got.names, "move a key") {
			for _, db := range []*gorm.DB{p.plain, p.twin} {
				harness.Must(p.t, db.Exec("FLUSH TABLES users, companies, orders").Error)
			}
		}
	}
	for _, sweep := range sweeps {
		p.compare("the final "+sweep.name, sweep.on(instance().DB, 0), sweep.on(p.twin, 0))
	}
}

// read checks a read on an instance, and if it is a lookup, goes on until it has checked a hit.
func (p *program) read(instance *harness.Instance, read operation, seed uint64) {
	want := read.on(p.plain, seed)
	var outcomes []cacheplugin.Outcome
	if !harness.Eventually(10*time.Second, func() bool {
		var got *dice
		outcomes = instance.Observe(func(db *gorm.DB) { got = read.on(db, seed) })
		p.compare(fmt.Sprint(read.name, outcomes), got, want)
		for _, outcome := range outcomes {
			if excused := got.mayMiss || got.mayBypass && outcome.Source == cacheplugin.Bypass; !outcome.Hit() && !excused {
				return false
			}
		}
		return len(outcomes) > 0
	}) {
		p.t.Fatalf("step %d: %s was never a hit: %v", p.step.Load(), read.name, outcomes)
	}
}

func (p *program) compare(what string, got, want *dice) {
	for _, d := range []*dice{got, want} {
		for i := range d.results {
			d.results[i].Error = p.databases.ReplaceAllString(d.results[i].Error, "")
		}
	}
	if !reflect.DeepEqual(got.results, want.results) {
		p.t.Fatalf("step %d, after %s: %s differs (-database +cache):\n%s", p.step.Load(), p.lastWrite, what, cmp.Diff(want.results, got.results))
	}
}

// result is all that a caller can see of one call.
type result struct {
	Value any
	Rows  int64
	Error string
}

// dice makes an operation's random choices, and keeps what came of them.
type dice struct {
	*rand.Rand
	names   []string
	results []result
	// mayBypass is set for a read that need not be served, and mayMiss for one that need not be a hit.
	mayBypass, mayMiss bool
}

func (d *dice) note(value any, db *gorm.DB) { d.noteError(value, db.RowsAffected, db.Error) }

func (d *dice) noteError(value any, rows int64, err error) {
	d.results = append(d.results, result{value, rows, fmt.Sprint(err)})
}

func pick[T any](d *dice, values ...T) T { return values[d.IntN(len(values))] }

type operation struct {
	name string
	do   func(*gorm.DB, *dice)
}

func (o operation) on(db *gorm.DB, seed uint64) *dice {
	d := &dice{Rand: rand.New(rand.NewPCG(seed, 0))}
	o.do(db, d)
	return d
}
