package statement

// control classifies the statements that have no tables or expressions to report.
func control(c cursor) Kind {
	verb := c.key(0)
	c.at++
	switch verb {
	case "SAVEPOINT", "RELEASE", "PREPARE", "DEALLOCATE", "HELP", "CHECKSUM":
		return Harmless
	case "COMMIT", "ROLLBACK":
		c.accept("WORK")
		if c.accept("AND", "CHAIN") {
			return Session
		}
		return Commit
	case "GRANT", "REVOKE", "ANALYZE", "OPTIMIZE", "CHECK", "UNLOCK":
		return Commit
	case "FLUSH":
		if c.has("LOCK", "EXPORT") {
			return Session
		}
		return Commit
	case "USE", "LOCK", "XA":
		return Session
	case "BEGIN":
		// Anything more opens one of MariaDB's anonymous blocks.
		if c.accept("WORK"); c.done() {
			return Session
		}
	case "START":
		if c.is("TRANSACTION") {
			return Session
		}
	}
	return Unknown
}

func set(c cursor) *Statement {
	s := read(c) // The values may be subqueries or calls.
	c.accept("SET")
	switch {
	case s.Kind == Unknown:
	case c.is("STATEMENT"):
		return &Statement{Kind: Unknown}
	case c.is("PASSWORD"):
		s.Kind = Commit
	default:
		for setting := range c.split(",") {
			if !isHarmlessSetting(setting) {
				s.Kind = Session
			}
		}
	}
	return s
}

func isHarmlessSetting(c cursor) bool {
	if c.token(0).kind == userVariable {
		return true
	}
	c.accept("@@")
	switch c.upperName() {
	case "GLOBAL", "PERSIST", "PERSIST_ONLY":
		return true
	case "SESSION", "LOCAL":
		c.at++
		c.accept(".")
	}
	return c.accept("TRANSACTION", "ISOLATION", "LEVEL") ||
		harmlessVariables[c.upperName()] && (c.key(1) == "=" || c.key(1) == ":=")
}

// upperName is like key, but also for the words that a dot joins.
func (c cursor) upperName() string {
	if t := c.token(0); t.kind == dotted {
		return c.upper[t.start:t.end]
	}
	return c.key(0)
}
