package daemon_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/cacheplugin/cacheplugin"
	"github.com/cacheplugin/cacheplugin/binlog"
	"github.com/cacheplugin/cacheplugin/integration_test/harness"
)

func TestOtherDatabases(t *testing.T) {
	other := newWorld(harness.New(t))
	w := newWorld(harness.New(t), "CREATE TABLE children (id INT PRIMARY KEY, item INT, FOREIGN KEY (item) REFERENCES "+
		other.Database+".items (id) ON DELETE CASCADE)", "INSERT INTO children VALUES (1, 1)")
	s, use := w.follow(nil), "USE "+other.Database
	s.check(change{kept: []row{item1, other1}, statements: statements{use, "UPDATE items SET v = 0", "TRUNCATE others", "CREATE PROCEDURE p() BEGIN END"}})
	s.check(change{[]row{byID("children", 1)}, []row{item1}, statements{use, "DELETE FROM items WHERE id = 1"}})
	s.check(change{[]row{other1}, []row{item1}, statements{use, "TRUNCATE " + w.Database + ".others"}})
	other.Exec("CREATE TRIGGER reach AFTER UPDATE ON items FOR EACH ROW UPDATE " + w.Database + ".items SET v = 99")
	s.check(change{stale: []row{item1}, statements: statements{use, "SET binlog_format = STATEMENT", "UPDATE items SET v = 1"}})
	if !w.MySQL.IsMariaDB() { // whose events do not say which databases they wrote to
		s.check(change{kept: []row{item1}, statements: statements{use, "SET binlog_format = STATEMENT", "INSERT INTO others VALUES (1, 1)"}})
	}
}

func TestCatalogOfAnotherAge(t *testing.T) {
	w := newWorld(harness.New(t))
	s := w.follow(nil)
	w.warm(item1, item2, other1)
	s.stop()
	w.Exec("UPDATE items SET v = 11 WHERE id = 1", "ALTER TABLE items ADD n INT FIRST", "UPDATE items SET v = 21 WHERE id = 2",
		"RENAME TABLE items TO swap, others TO items, swap TO others")
	s = w.follow(nil)
	w.wantFresh(item1, item2, other1)
	s.check(bump)

	// Columns of one type change places, so only a reloaded catalog finds the key.
	w.Exec("ALTER TABLE items MODIFY v INT NOT NULL FIRST")
	s.check(bump)
	w.session("SET sql_log_bin = 0", "ALTER TABLE others ADD m INT FIRST")
	w.Exec("UPDATE others SET v = 5 WHERE id = 2")
	s.catchUp()
	w.wantFresh(byID("others", 2))
	s.wantResets(0)
}

func TestVeryLargeTransaction(t *testing.T) {
	w := newWorld(harness.New(t), "CREATE TABLE digits (n INT PRIMARY KEY)", "INSERT INTO digits VALUES (0),(1),(2),(3),(4),(5),(6),(7),(8),(9)")
	s, last := w.follow(nil), byID("items", 100_009)
	s.check(change{[]row{last}, []row{item1, other1}, statements{"INSERT INTO items SELECT 10 + a.n + 10*b.n + 100*c.n + 1000*d.n + 10000*e.n, 0 " +
		"FROM digits a, digits b, digits c, digits d, digits e"}})
	s.check(change{[]row{item1, last, other1}, []row{byID("others", 2)}, statements{"/*!80020 SET binlog_transaction_compression = ON */",
		"BEGIN", "UPDATE items SET v = v + 1", "UPDATE others SET v = 0 WHERE id = 1", "COMMIT"}})
}

func TestLocalCopiesAreRevoked(t *testing.T) {
	w := newWorld(harness.New(t))
	config := plain
	config.DisableLocal = false
	w.app = w.Instance(harness.Setup{Cache: config})
	s, client := w.follow(nil), w.Client(w.Redis.Addr())
	// A copy also ends with its lease, so the message itself is looked for.
	inboxes := client.PSubscribe(t.Context(), "cacheplugin:inbox:*")
	defer inboxes.Close()
	w.Exec("INSERT INTO items VALUES (424242, 1)")
	s.catchUp()
	hot, messages := byID("items", 424242), inboxes.Channel()
	eventually(t, "a holder is told", func() bool {
		if w.app.Observe(func(db *gorm.DB) { w.read(db, hot) })[0].Source != cacheplugin.Local {
			return false
		}
		w.Exec("UPDATE items SET v = v + 1 WHERE id = 424242")
		s.catchUp()
		eventually(t, "the copy is gone", func() bool { return w.isFresh(hot) })
		for len(messages) > 0 {
			if contains((<-messages).Payload, "424242") {
				return true
			}
		}
		return false
	})
}

func TestBloomFilterIsFed(t *testing.T) {
	w := newWorld(harness.New(t))
	s, config := w.follow(nil), plain
	config.Defaults.Bloom, config.Defaults.AbsentTTL = true, -1
	w.app = w.Instance(harness.Setup{Cache: config})
	// Absences are not stored, so only the filter can make these hits.
	s.check(change{[]row{byID("items", 50)}, []row{byID("items", 51)}, statements{"INSERT INTO items VALUES (50, 1)"}})
}

func TestReload(t *testing.T) {
	w := newWorld(harness.New(t))
	s := w.follow(func(c *binlog.Config) { c.Reload, c.DeleteDelay = true, 0 })
	w.warm(item1)
	w.Exec("UPDATE items SET v = v + 1")
	eventually(t, "the row is reloaded", func() bool { return s.Status().Reloaded == 1 })
	w.wantKept(item1)
	w.wantFresh(item1)
	if w.cached(item2) {
		t.Error("a row that was not cached has been loaded")
	}
}

func TestXAIsInvalidatedAgainAtItsCommit(t *testing.T) {
	w := newWorld(harness.New(t))
	s := w.follow(nil)
	w.warm(item1, item2)
	conn := w.session("XA START 'held'", "UPDATE items SET v = 11 WHERE id = 1", "XA END 'held'", "XA PREPARE 'held'")
	s.catchUp()
	w.warm(item1)
	w.on(conn, "XA COMMIT 'held'")
	s.catchUp()
	w.wantFresh(item1)
	w.wantKept(item2)
}

// A semi-synchronous source without replicas logs a transaction, and commits it only when told to stop waiting.
func TestEventBeforeCommit(t *testing.T) {
	t.Parallel()
	server := harness.PrivateMySQL(t, "--secure-file-priv=")
	w := newWorld(harness.NewOn(t, server, nil))
	variable := "rpl_semi_sync_source"
	if server.IsMariaDB() {
		variable = "rpl_semi_sync_master"
		w.Exec("SET GLOBAL rpl_semi_sync_master_wait_point = AFTER_SYNC")
	} else {
		w.Exec("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'")
	}
	w.Exec("SET GLOBAL " + variable + "_timeout = 600000")
	s := w.follow(nil)
	race := func(statement string, meanwhile func()) {
		conn, committed := w.session(), make(chan error, 1)
		_, before := w.head()
		w.Exec("SET GLOBAL " + variable + "_enabled = ON")
		events := s.Status().Events
		go func() {
			_, err := conn.ExecContext(context.Background(), statement)
			committed <- err
		}()
		eventually(t, "the event has been applied", func() bool { _, now := w.head(); return now > before && s.Status().Events > events })
		if meanwhile(); len(committed) > 0 {
			t.Fatal("the commit did not wait")
		}
		w.Exec("SET GLOBAL " + variable + "_enabled = OFF")
		must(t, <-committed)
		s.catchUp()
	}
	w.warm(item1)
	race("UPDATE items SET v = 11 WHERE id = 1", func() {
		if fmt.Sprint(w.read(w.app.DB, item1)[0]["v"]) != "10" || w.cached(item1) {
			t.Error("the old row was cached again, or the new one is visible")
		}
	})
	w.wantFresh(item1)
	if !server.IsMariaDB() { // which logs DDL after it has taken effect
		race("ALTER TABLE items MODIFY v INT NOT NULL FIRST", func() {})
		s.check(bump)
	}

	// This server may also read files, which is the one way to get LOAD DATA's own event.
	file := filepath.Join(t.TempDir(), "rows")
	must(t, os.WriteFile(file, []byte("1\t77\n"), 0o644))
	s.check(change{[]row{other1}, []row{item1}, statements{"SET binlog_format = STATEMENT", "LOAD DATA INFILE '" + file + "' REPLACE INTO TABLE others"}})
}

func TestFarBehind(t *testing.T) {
	t.Parallel()
	w := newWorld(harness.New(t))
	w.follow(nil).stop()
	w.warm(item1)
	// The backlog must be more than one batch, or reading it is as quick as skipping it.
	w.Exec("CREATE TABLE filler (data LONGBLOB)", "INSERT INTO filler VALUES (REPEAT('x', 1000000))")
	w.Exec(bump.statements...)
	time.Sleep(time.Second)
	s := w.follow(func(c *binlog.Config) { c.TTL = time.Second })
	s.logs.await(t, "more than the TTL")
	s.catchUp()
	w.wantFresh(item1)
}
