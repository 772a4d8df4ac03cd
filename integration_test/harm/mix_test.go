package harm_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
)

var mixSeed = flag.Uint64("seed", 1, "the seed of the writes whose locks TestSameLocks compares")

// Order is the parent table of the mix.
type Order struct {
	ID     int
	Code   string
	Grp, N int
}

const (
	// mixRows is how many rows each table starts with. Their keys are even, which leaves gaps to lock.
	mixRows   = 40
	mixGroups = 12
	// fixedStatistics keeps InnoDB from changing its plans at a time of its own choosing.
	fixedStatistics = " STATS_PERSISTENT = 1 STATS_AUTO_RECALC = 0"
)

var mixSchema = []string{
	"CREATE TABLE orders (id INT AUTO_INCREMENT PRIMARY KEY, code VARCHAR(20) NOT NULL UNIQUE, grp INT NOT NULL, n INT NOT NULL, KEY (grp))" + fixedStatistics,
	`CREATE TABLE order_lines (id INT AUTO_INCREMENT PRIMARY KEY, order_id INT NOT NULL, n INT NOT NULL,
		FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE ON UPDATE CASCADE)` + fixedStatistics,
	`CREATE TABLE notes (id INT AUTO_INCREMENT PRIMARY KEY, line_id INT, n INT NOT NULL,
		FOREIGN KEY (line_id) REFERENCES order_lines (id) ON DELETE SET NULL)` + fixedStatistics,
	"CREATE TABLE payments (id INT AUTO_INCREMENT PRIMARY KEY, grp INT NOT NULL, n INT NOT NULL, KEY (grp))" + fixedStatistics,
	"CREATE TABLE totals (id INT PRIMARY KEY, n INT NOT NULL)" + fixedStatistics,
	fmt.Sprintf("INSERT INTO orders SELECT 2 * i, CONCAT('c', 2 * i), i %% %d, 0 FROM %s", mixGroups, numbers(mixRows)),
	"INSERT INTO order_lines SELECT id, id, 0 FROM orders ORDER BY id",
	"INSERT INTO notes SELECT id, id, 0 FROM orders ORDER BY id",
	"INSERT INTO payments SELECT id, grp, 1 FROM orders ORDER BY id",
	"INSERT INTO totals SELECT grp, COUNT(*) FROM payments GROUP BY grp",
	"CREATE TRIGGER paid AFTER INSERT ON payments FOR EACH ROW UPDATE totals SET n = n + NEW.n WHERE id = NEW.grp",
	"CREATE TRIGGER refunded AFTER DELETE ON payments FOR EACH ROW UPDATE totals SET n = n - OLD.n WHERE id = OLD.grp",
	"ANALYZE TABLE orders, order_lines, notes, payments, totals",
}

// mixScript has every kind of write twice, in a random order: once alone, and once in a transaction
// with up to two others.
func mixScript(seed uint64, isolation string) lockScript {
	random := rand.New(rand.NewPCG(seed, 0))
	m := &mixer{random: random}
	var steps []step
	for _, alone := range m.everyKind() {
		steps = append(steps, step{writes: []write{alone}, alone: true})
	}
	for writes := m.everyKind(); len(writes) > 0; {
		n := min(1+random.IntN(3), len(writes))
		steps, writes = append(steps, step{writes: writes[:n]}), writes[n:]
	}
	random.Shuffle(len(steps), func(i, j int) { steps[i], steps[j] = steps[j], steps[i] })

	// The reader looks up the first rows, the gaps between them, and the keys that are generated first.
	var keys, queries []string
	for key := range 2*mixRows + 30 {
		keys = append(keys, strconv.Itoa(key))
	}
	for _, table := range []string{"orders", "order_lines", "notes", "payments", "totals"} {
		queries = append(queries, fmt.Sprintf("SELECT * FROM %s WHERE id IN (%s) ORDER BY id", table, strings.Join(keys, ", ")))
	}
	return lockScript{schema: mixSchema, isolation: isolation, steps: steps, read: lookUp(queries...)}
}

// mixer chooses the values of writes. Some writes find no row or fail, and their locks count too.
type mixer struct {
	random *rand.Rand
	codes  int
}

func (m *mixer) key() int     { return 2 + 2*m.random.IntN(mixRows) }
func (m *mixer) gap() int     { return m.key() - 1 }
func (m *mixer) group() int   { return m.random.IntN(mixGroups) }
func (m *mixer) code() string { return fmt.Sprint("c", m.key()) }

func (m *mixer) newCode() string {
	m.codes++
	return fmt.Sprintf("%s-%d", m.code(), m.codes)
}

func (m *mixer) newOrder(id int) Order { return Order{ID: id, Code: m.newCode(), Grp: m.group(), N: 1} }

// create inserts copies of orders, since GORM writes generated keys into what it is given.
func create(name string, clauses []clause.Expression, orders ...Order) write {
	return write{name: fmt.Sprint(name, " ", orders), run: func(db *gorm.DB) *gorm.DB {
		return db.Clauses(clauses...).Create(append([]Order(nil), orders...))
	}}
}

func (m *mixer) everyKind() []write {
	upsert := []clause.Expression{clause.OnConflict{DoUpdates: clause.Assignments(map[string]any{"n": gorm.Expr("n + 1")})}}
	saved, low := m.newOrder(m.key()), m.key()
	writes := []write{
		create("insert with a given key", nil, m.newOrder(m.gap())),
		create("insert with a generated key", nil, m.newOrder(0)),
		create("batch with given keys", nil, m.newOrder(m.gap()), m.newOrder(m.gap())),
		create("batch with generated keys", nil, m.newOrder(0), m.newOrder(0), m.newOrder(0)),
		create("duplicate", nil, m.newOrder(m.key())),
		create("upsert by primary key", upsert, m.newOrder(m.key()), m.newOrder(m.gap())),
		create("upsert by unique key", upsert, Order{Code: m.code()}, m.newOrder(0)),
		{name: fmt.Sprint("save ", saved), run: func(db *gorm.DB) *gorm.DB { return db.Save(new(saved)) }},
		rawWrite("INSERT INTO orders (code, grp, n) VALUES (?, ?, 1), (?, ?, 1)", m.newCode(), m.group(), m.newCode(), m.group()),
		rawWrite("INSERT IGNORE INTO orders (code, grp, n) VALUES (?, 0, 1), (?, 0, 1)", m.code(), m.newCode()),
		rawWrite("INSERT INTO order_lines (order_id, n) SELECT id, 1 FROM orders WHERE grp = ? ORDER BY id", m.group()),
		rawWrite("INSERT INTO order_lines (order_id, n) VALUES (?, 1)", m.key()),
		rawWrite("REPLACE INTO notes VALUES (?, NULL, 7)", m.key()),
		rawWrite("REPLACE INTO orders VALUES (?, ?, ?, 7)", m.gap(), m.code(), m.group()),

		rawWrite("UPDATE orders SET n = n + 1 WHERE id = ?", m.key()),
		rawWrite("UPDATE orders SET n = n + 1 WHERE id IN (?, ?, ?)", m.key(), m.gap(), m.key()),
		rawWrite("UPDATE orders SET n = n + 1 WHERE code = ?", m.code()),
		rawWrite("UPDATE orders SET code = ? WHERE code = ?", m.newCode(), m.code()),
		rawWrite("UPDATE orders SET grp = ? WHERE grp = ?", m.group(), m.group()),
		rawWrite("UPDATE orders SET n = n + 1 WHERE id BETWEEN ? AND ?", low, low+6),
		rawWrite("UPDATE notes SET n = n + 1 WHERE n = 7"),
		rawWrite("UPDATE orders SET n = n + 1 WHERE grp > ? ORDER BY id LIMIT 2", m.group()),
		rawWrite("UPDATE orders SET id = ? WHERE id = ?", m.gap(), m.key()),

		rawWrite("DELETE FROM notes WHERE id = ?", m.key()),
		rawWrite("DELETE FROM notes WHERE line_id > ? ORDER BY id DESC LIMIT 2", m.key()),
		rawWrite("DELETE FROM order_lines WHERE id = ?", m.key()),
		rawWrite("DELETE FROM orders WHERE id = ?", m.key()),
		rawWrite("DELETE FROM orders WHERE code = ?", m.code()),
		rawWrite("DELETE FROM orders WHERE grp = ?", m.group()),

		rawWrite("INSERT INTO payments (grp, n) VALUES (?, 5)", m.group()),
		rawWrite("DELETE FROM payments WHERE grp = ?", m.group()),
		rawWrite("UPDATE orders JOIN order_lines l ON l.order_id = orders.id SET orders.n = orders.n + 1, l.n = l.n + 1 WHERE orders.grp = ?", m.group()),
		rawWrite("DELETE notes FROM notes JOIN order_lines l ON l.id = notes.line_id WHERE l.order_id = ?", m.key()),
		rawWrite("UPDATE notes SET n = n + 1 WHERE line_id IN (SELECT id FROM order_lines WHERE order_id = ?)", m.key()),
	}
	m.random.Shuffle(len(writes), func(i, j int) { writes[i], writes[j] = writes[j], writes[i] })
	return writes
}
